import { lstatSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { blame, UserError } from "../util/errors.js";

const STARTER = new URL("../../examples/starter/", import.meta.url);
const NAMES = ["task.ts", "people.csv", "recipe.yaml"];

/** Writes a task, its rows and a recipe into `folder`, and returns their paths. If one is there, it writes none. */
export function init(folder: string): string[] {
  const place = `Cannot write into ${folder}`;
  blame(place, () => mkdirSync(folder, { recursive: true }));
  const paths = NAMES.map((name) => join(folder, name));
  const taken = paths.filter((path) => lstatSync(path, { throwIfNoEntry: false }));
  if (taken.length > 0) {
    const message = `init overwrites nothing, and found ${taken.join(", ")}. Name another folder, as in grpo-ma init my-task.`;
    throw new UserError(message, { code: "OUT_EXISTS" });
  }
  for (const name of NAMES) {
    blame(place, () => writeFileSync(join(folder, name), readFileSync(new URL(name, STARTER)), { flag: "wx" }));
  }
  return paths;
}
