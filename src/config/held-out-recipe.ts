import type { JsonObject } from "../util/files.js";
import type { Command } from "./schema.js";

/**
 * A training recipe as the commands that score a model read it. Its `data` is what the model has seen, so its held-out
 * rows are the ones to score, and its `out` is the run's folder, so it is no file to write.
 */
export function withHeldOutRows(recipe: JsonObject, command: Command): JsonObject {
  if (!["eval", "generate", "score"].includes(command)) return recipe;
  const { out: _, validationSplit, ...values } = recipe;
  if (!values.evalData) {
    const { data, ...others } = values;
    return command === "eval" && validationSplit ? { ...others, heldOut: { data, validationSplit } } : values;
  }
  const held = typeof values.evalData === "object" ? Object.values(values.evalData) : [values.evalData];
  return { ...values, data: String(held[0]).replace(/^[\w-]+=/, "") };
}
