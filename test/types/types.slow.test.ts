import { spawnSync } from "node:child_process";
import { expect, it } from "vitest";

it("compiles a user's program against the built package, and rejects each marked mistake", () => {
  const { stdout, status } = spawnSync("node_modules/.bin/tsc", ["-p", import.meta.dirname], { encoding: "utf8" });
  expect([stdout, status]).toEqual(["", 0]);
});
