import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { runPage } from "../support/manual.js";

it.each([
  ["data.md", /Rows: 3 read.*runs\/problems\/checkpoint-2.*runs\/mix\/checkpoint-1/s],
  ["tasks.md", /"reward":1.1.*runs\/mine\/checkpoint-1/s],
  ["trl.md", /runs\/from-trl\/checkpoint-1/],
])("the examples in %s run", (page, output) => {
  expect(runPage(page)).toMatch(output);
});

it("the guide shows the files that init writes", () => {
  const guide = readFileSync("docs/guide.md", "utf8");
  const starter = (name) => readFileSync(join("examples/starter", name), "utf8");
  expect(guide).toContain(starter("task.ts"));
  expect(guide).toContain(starter("recipe.yaml"));
  expect(guide).toContain(starter("people.csv").split("\n").slice(0, 4).join("\n"));
});
