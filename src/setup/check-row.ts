/** Checks a row against its task, and makes its messages. */
import { z } from "zod";
import { type ReadOptions, type SourceRow, withAliases } from "../data/row.js";
import type { Conditions } from "../data/where.js";
import { type Encoded, locateImage } from "../images/decode.js";
import type { Drawing, ImageInput } from "../images/picture.js";
import { checkCalls, functionOf } from "../model/chat/message.js";
import type { LoadedTask } from "../scoring/loaded-task.js";
import { templateKwargsOf, toMessages, withRowImages } from "../scoring/messages.js";
import type { TaskRow } from "../scoring/rewards/call.js";
import type { AnyRow, Task } from "../scoring/task.js";
import type { Tasks } from "../tasks/registry.js";
import { blame } from "../util/errors.js";
import type { JsonObject } from "../util/files.js";
import { missingFields } from "./row-faults.js";

/** How a command reads and checks its rows. */
export interface Reading extends Omit<ReadOptions, "split"> {
  tasks: Tasks;
  columns?: Record<string, string>;
  systemPrompt?: string;
  conditions: Conditions;
  /** The fields named in `conditions` that at least one source has had so far. */
  filteredFields: Set<string>;
  badRows?: "refuse" | "skip";
  longPrompts?: "refuse" | "skip";
  /** True if the command must tell rows apart, which takes two hashes for each. */
  hasKeys: boolean;
}

/** Calls the task's `prompt`, and refuses a row whose missing field would reach the model as the word "undefined". */
function promptOf(task: Task, row: AnyRow): unknown {
  const prompt: unknown = task.prompt?.(row);
  const shown = typeof prompt === "string" ? prompt : (JSON.stringify(prompt) ?? "undefined");
  if (!shown.includes("undefined") || JSON.stringify(row).includes("undefined")) return prompt;
  const missing = missingFields(task, row);
  if (missing.length > 0) throw new Error(`the prompt reads "${missing[0]}", which the row does not have`);
  return prompt;
}

/** A task with tools runs the model's calls, so a row may offer the model only tools that the task has. */
function checkRowTools({ agent }: LoadedTask, kwargs: JsonObject | undefined): void {
  if (!kwargs?.tools || !agent?.schemas.length) return;
  const runnable: unknown[] = agent.schemas.map((tool) => tool.function.name);
  const unknown = (kwargs.tools as object[])
    .map((tool) => functionOf(tool).name)
    .find((name) => !runnable.includes(name));
  if (unknown !== undefined)
    throw new Error(`the row lists the tool "${unknown}", which the task cannot run. It has ${runnable.join(", ")}`);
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
    // A program writes its own prompts, so its row has no messages.
    if (task.rollout) return { index, place, data, row, task: loaded, messages: [], sources: [] };
    const written = toMessages(promptOf(task, row));
    const system = systemPrompt ?? task.system;
    if (system !== undefined && written[0]?.role !== "system") written.unshift({ role: "system", content: system });
    const ofRow = task.images?.(row) ?? [data.image ?? data.images ?? []].flat().filter((input) => input !== "");
    const { messages, inputs } = withRowImages(written, ofRow);
    const sources = inputs.map((input) => locateImage(input as ImageInput, folder));
    messages.forEach(checkCalls);
    const templateKwargs = templateKwargsOf(data, loaded.name === "chat");
    checkRowTools(loaded, templateKwargs);
    return { index, place, data, row, task: loaded, messages, ...(templateKwargs && { templateKwargs }), sources };
  });
}

export type CheckedRow = ReturnType<typeof checkRow>;
