/** A list where a setting takes one value stands for an arm with each. */
import { hash } from "node:crypto";
import { schemaOf, takes } from "../../config/options.js";
import type { Command } from "../../config/schema.js";
import { UserError } from "../../util/errors.js";
import type { JsonObject } from "../../util/files.js";
import { recipeKey } from "../../util/phrase.js";

/** One value from each list. Undefined is the setting's default. */
export type Choice = JsonObject;

const MOST_ARMS = 256;
const MOST_LABEL_BYTES = 120;

/** Every combination, with the last list changing fastest. With no list, that is one empty choice. */
export function gridOf(settings: JsonObject, command: Command): Choice[] {
  let grid: Choice[] = [{}];
  for (const [key, values] of Object.entries(settings)) {
    if (!Array.isArray(values) || values.length === 0 || !schemaOf(command, key)) continue;
    if (takes(command, key, values)) continue;
    if (grid.length * values.length > MOST_ARMS) throw new UserError(`its lists make more than ${MOST_ARMS} arms.`);
    grid = grid.flatMap((choice) => values.map((value) => ({ ...choice, [key]: value ?? undefined })));
  }
  return grid;
}

function textOf(value: unknown): string {
  if (Array.isArray(value)) return value.map(textOf).join("+");
  return typeof value === "object" ? JSON.stringify(value) : String(value ?? "default").replace(/\p{Cc}+/gu, " ");
}

/** A label also names a folder, so a long one is cut, and a hash keeps it apart from the others. */
export function labelOf(choice: Choice): string {
  const label = Object.entries(choice)
    .map(([key, value]) => `${recipeKey(key)}=${textOf(value)}`)
    .join(" ");
  if (Buffer.byteLength(label) <= MOST_LABEL_BYTES) return label;
  return `${[...label].slice(0, MOST_LABEL_BYTES / 3).join("")}… ${hash("sha256", label).slice(0, 8)}`;
}
