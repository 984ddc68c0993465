import { readdirSync } from "node:fs";
import { expect, it } from "vitest";
import { blocksOf, runPages } from "../support/manual.js";

/** The pages of one entry share a project, so the later ones use the guide's run. */
const PROJECTS = [
  [["README.md"], /runs\/people\/checkpoint-1/],
  [
    ["docs/guide.md", "docs/deploy.md", "docs/run-folder.md", "docs/report.md", "docs/compare.md"],
    /Wrote task.ts.*people\/checkpoint-1.*Reply: .*people-model.*people.gguf.*people\/checkpoint-\d.*people.html.*runs\/sizes/s,
  ],
  [["docs/data.md"], /Rows: 3 read.*runs\/mix\/checkpoint-1/s],
  [["docs/tasks.md"], /"reward":1.1.*runs\/mine\/checkpoint-1/s],
  [["docs/agents.md"], /Multiplies two numbers.*The responses to/s],
  [["docs/trl.md"], /runs\/from-trl\/checkpoint-1/],
];

it.each(PROJECTS)("the examples in %j run", (pages, output) => {
  expect(runPages(...pages)).toMatch(output);
});

it("leaves no page's `sh` blocks unrun", () => {
  const pages = readdirSync("docs").flatMap((name) => (name.endsWith(".md") ? [`docs/${name}`] : []));
  const withCommands = pages.filter((page) => blocksOf(page).some(({ language }) => language === "sh"));
  expect(PROJECTS.flatMap(([run]) => run)).toEqual(expect.arrayContaining(withCommands));
});
