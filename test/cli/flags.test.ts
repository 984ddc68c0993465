import { expect, it } from "vitest";
import { cli } from "../support/runs.js";

it("groups the flags in its help, with the common ones first", () => {
  const { stdout } = cli(["train", "--help"]);
  const groups = stdout.split("\n\n").filter((part) => /^ {2}--/m.test(part));
  expect(groups[0]).toMatch(/^Common options:\n +--model.*--task.*--data.*--out.*--thoughts.*--answers/s);
  expect(groups.find((group) => group.includes("--cispo-cap"))).toMatch(/^Trees and loss:/);
  expect(Math.max(...groups.map((group) => group.match(/^ {2}--/gm).length))).toBeLessThan(25);
});
