import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { init } from "../../src/commands/init.js";
import { score } from "../../src/index.js";
import { scratch } from "../support/files.js";
import { collector } from "../support/runs.js";

// The guide's test trains on these files as they are.
it("writes a task that ranks a right answer over a wrong one, a fenced one and prose", async () => {
  const [task, data] = init(join(scratch(), "new", "folder"));
  const [, name, age, city] = readFileSync(data, "utf8").split("\n")[1].split(",");
  const right = JSON.stringify({ name, age: Number(age), city });
  const texts = [right, right.replace(name, "Bo"), `\`\`\`json\n${right}\n\`\`\``, "Sure!", "null"];
  const { messages, onProgress } = collector();
  const predictions = texts.map((completion) => ({ row: 0, completion }));
  const { samples } = await score({ task, data, predictions }, { onProgress });
  expect(samples.map(({ reward }) => reward)).toEqual([3, 2, 1, 0, 0]);
  expect(messages).toEqual([]);
});

it("writes nothing where one of its files is already there", () => {
  const folder = scratch();
  writeFileSync(join(folder, "recipe.yaml"), "mine");
  expect(() => init(folder)).toThrow(/overwrites nothing, and found .*recipe\.yaml/);
  expect(readdirSync(folder)).toEqual(["recipe.yaml"]);
  expect(readFileSync(join(folder, "recipe.yaml"), "utf8")).toBe("mine");
  expect(() => init(join(folder, "recipe.yaml"))).toThrow("Cannot write into");
});
