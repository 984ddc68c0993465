import { z } from "zod";
import { type ReadOptions, type SourceRow, withAliases } from "../data/row.js";
import type { Conditions } from "../data/where.js";
import { type Encoded, locateImage } from "../images/decode.js";
import type { Drawing, ImageInput } from "../images/picture.js";
import { toMessages, withRowImages } from "../scoring/messages.js";
import type { TaskRow } from "../scoring/rewards/call.js";
import type { AnyRow, Task } from "../scoring/task.js";
import type { Tasks } from "../tasks/registry.js";
import { blame } from "../util/errors.js";
import { missingFields } from "./row-faults.js";

export interface Reading extends Omit<ReadOptions, "split"> {
  tasks: Tasks;
  columns?: Record<string, string>;
  systemPrompt?: string;
  conditions: Conditions;
  /** The fields of the conditions that some source has had. */
  filteredFields: Set<string>;
  badRows?: "refuse" | "skip";
  longPrompts?: "refuse" | "skip";
  /** Set if the command must tell rows apart, which takes two hashes for each. */
  hasKeys: boolean;
}

/** A field that is missing would otherwise reach the model as the word "undefined". */
function promptOf(task: Task, row: AnyRow): unknown {
  const prompt: unknown = task.prompt(row);
  const shown = typeof prompt === "string" ? prompt : (JSON.stringify(prompt) ?? "undefined");
  if (!shown.includes("undefined") || JSON.stringify(row).includes("undefined")) return prompt;
  const missing = missingFields(task, row);
  if (missing.length > 0) throw new Error(`the prompt reads "${missing[0]}", which the row does not have`);
  return prompt;
}

export function checkRow(
  { data, place, folder = ".", task: chosen }: SourceRow,
  index: number,
  { tasks, systemPrompt }: Reading,
): Omit<TaskRow, "images"> & { sources: (Encoded | Drawing)[] } {
  return blame(place, () => {
    const loaded = tasks.forRow(withAliases(data), chosen);
    const { task } = loaded;
    let row: AnyRow;
    try {
      row = loaded.read ? loaded.read(data, folder) : task.schema ? task.schema.parse(data) : data;
    } catch (error) {
      throw error instanceof z.core.$ZodError ? new Error(z.prettifyError(error)) : error;
    }
    const written = toMessages(promptOf(task, row));
    const system = systemPrompt ?? task.system;
    if (system !== undefined && written[0]?.role !== "system") written.unshift({ role: "system", content: system });
    const ofRow = task.images?.(row) ?? [data.image ?? data.images ?? []].flat().filter((input) => input !== "");
    const { messages, inputs } = withRowImages(written, ofRow);
    const sources = inputs.map((input) => locateImage(input as ImageInput, folder));
    return { index, place, data, row, task: loaded, messages, sources };
  });
}

export type CheckedRow = ReturnType<typeof checkRow>;
