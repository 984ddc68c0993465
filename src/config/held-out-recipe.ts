import type { JsonObject } from "../util/files.js";
import type { Command } from "./schema.js";

/**
 * A training recipe as the commands that score a model read it. Its `data` is what the model has seen, so its held-out
 * rows are the ones to score, and its `out` is the run's folder, unless it is named as the file that `eval` writes.
 */
export function withHeldOutRows(recipe: JsonObject, command: Command): JsonObject {
  if (!["eval", "generate", "score"].includes(command)) return recipe;
  const { out, validationSplit, ...values } = recipe;
  if (/\.jsonl$/i.test(String(out))) values.out = out;
  if (!values.evalData) {
    const { data, ...others } = values;
    return command === "eval" && validationSplit ? { ...others, heldOut: { data, validationSplit } } : values;
  }
  const held = typeof values.evalData === "object" ? Object.values(values.evalData) : [values.evalData];
  return { ...values, data: String(held[0]).replace(/^[\w-]+=/, "") };
}
