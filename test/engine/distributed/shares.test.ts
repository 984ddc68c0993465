import { expect, it } from "vitest";
import { ownThoughts } from "../../../src/engine/distributed/shares.js";
import { range } from "../../../src/util/numbers.js";

it("gives each thought to one rank, and work to as many ranks as there are thoughts", () => {
  for (const [prompts, thoughts, size] of range(6, 1).flatMap((p) =>
    [1, 3, 4].flatMap((k) => range(9, 1).map((n) => [p, k, n])),
  )) {
    const shares = range(size).map((rank) => ownThoughts(prompts, thoughts, { rank, size }));
    for (const prompt of range(prompts))
      expect(shares.flatMap((share) => share[prompt]).sort()).toEqual(range(thoughts));
    expect(shares.filter((share) => share.flat().length > 0)).toHaveLength(Math.min(size, prompts * thoughts));
  }
});
