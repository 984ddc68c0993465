import { createHash } from "node:crypto";
import fc from "fast-check";
import { expect, it } from "vitest";
import { KeySet } from "../../src/run/row-record.js";

it("holds exactly its keys and an earlier set's, also after it is stored", () => {
  const keys = fc.array(
    fc.integer({ min: 0, max: 2 ** 40 - 1 }).map((key) => 256 * key + 7),
    { maxLength: 30 },
  );
  const check = (earlier, own, others) => {
    const bytes = KeySet.of(own, KeySet.of(earlier)).toBytes();
    const set = KeySet.fromBytes(bytes);
    for (const key of [...earlier, ...own, ...others]) expect(set.has(key)).toBe([...earlier, ...own].includes(key));
    for (const damaged of [bytes.subarray(0, -1), bytes.map((byte, i) => (i === bytes.length - 1 ? byte ^ 1 : byte))]) {
      expect(KeySet.fromBytes(damaged)).toBeUndefined();
    }
  };
  fc.assert(fc.property(keys, keys, keys, check), { seed: 1 });
});

it("takes under 7 MB for the two keys of each of a million rows", () => {
  const bytes = createHash("shake128", { outputLength: 12e6 }).update("rows").digest();
  const keys = Array.from({ length: 2e6 }, (_, i) => bytes.readUIntLE(6 * i, 6));
  expect(KeySet.of(keys).toBytes().length).toBeLessThan(7e6);
});
