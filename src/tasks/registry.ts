/** The built-in tasks by name, and the loading of whichever task a command or a row names. */
import { existsSync, statSync } from "node:fs";
import { resolve } from "node:path";
import { fieldOf, noField } from "../data/row.js";
import { type LoadedTask, OBJECT_TASK, OptionalFields } from "../scoring/loaded-task.js";
import { toMessages } from "../scoring/messages.js";
import { checkTask, importTask } from "../scoring/module.js";
import { PROSE, sectionsIn } from "../scoring/sections.js";
import type { BuiltIn, Task, TaskOptions } from "../scoring/task.js";
import { must, UserError } from "../util/errors.js";
import type { JsonObject } from "../util/files.js";
import { option, phrase } from "../util/phrase.js";
import { code } from "./code/code.js";
import { manipulation } from "./manipulation/manipulation.js";
import { arithmetic } from "./math/arithmetic.js";
import { math } from "./math/math.js";
import { detection } from "./vision/detection.js";
import { ocrVqa } from "./vision/ocr-vqa.js";
import { affordance, demand } from "./vision/pointing.js";
import { trajectory } from "./vision/trajectory.js";

/** Takes rows as TRL does, with a `prompt` that is sent as it is. The rewards come from --reward-funcs. */
const chat: BuiltIn = () => ({
  prompt(row) {
    const prompt = fieldOf(row, "prompt");
    if (prompt === undefined) throw noField(row, "prompt");
    return toMessages(prompt);
  },
  rewards: {},
});

const BUILT_IN = new Map(
  Object.entries({
    math,
    code,
    arithmetic,
    chat,
    detection,
    affordance,
    demand,
    trajectory,
    "ocr-vqa": ocrVqa,
    manipulation,
  }),
) as unknown as Map<string, BuiltIn>;
const NAMES = [...BUILT_IN.keys()].join(", ");

export interface Tasks {
  /** The one task of all rows, if one was named. */
  named: LoadedTask | undefined;
  /** Loads a task that a manifest names, so that `forRow` can be given it as `chosen`. */
  load(source: string): Promise<LoadedTask>;
  forRow(row: JsonObject, chosen?: string): LoadedTask;
}

function loaded(task: Task, origin: LoadedTask["origin"], name: string, options: TaskOptions): LoadedTask {
  if (options.responseForm === "reasoning" && task.sections?.length && !task.sections.includes(PROSE)) {
    throw new UserError(
      phrase`The task ${name} has tags of its own (${task.sections.join(", ")}).
          ${option("responseForm", "reasoning")} is for math, code, chat, and tasks that set no sections.`,
    );
  }
  // A program writes its own prompts, which ask for no tags unless its task says so.
  const tags = task.sections ?? (task.rollout && []);
  const sections = sectionsIn(options, tags);
  if (tags?.length === 0 && sections.length === 1 && (options.breaks || options.answers === "auto")) {
    throw new UserError(
      phrase`The task ${name} has no tags to split a response at, so it takes neither ${option("breaks")} nor
          ${option("answers", "auto")}.`,
    );
  }
  return { task, origin, name, sections, optionalFields: origin === "built-in" ? undefined : new OptionalFields() };
}

function builtIn(name: string, options: TaskOptions): LoadedTask {
  const task = must(BUILT_IN.get(name))(options);
  return {
    ...loaded(task, "built-in", name, options),
    revision: task.revision,
    prepare: task.prepare,
    read: task.read,
    check: task.check,
  };
}

async function loadTask(source: string | object, options: TaskOptions): Promise<LoadedTask> {
  if (typeof source !== "string") return loaded(checkTask(source, "The task"), "object", OBJECT_TASK, options);
  if (BUILT_IN.has(source)) return builtIn(source, options);
  const plain = source.trim().toLowerCase();
  if (BUILT_IN.has(plain) && !statSync(source, { throwIfNoEntry: false })?.isFile()) return builtIn(plain, options);
  if (source === OBJECT_TASK) throw new UserError("This run's task was passed as an object. Give the task again.");
  if (!existsSync(source)) throw new UserError(`The task "${source}" is neither a file nor one of: ${NAMES}.`);
  return loaded(await importTask(resolve(source)), "module", resolve(source), options);
}

/** With no task named, each row's `question_type` picks a built-in one, so that a run can mix tasks. */
export async function loadTasks(
  source: string | object | undefined,
  options: TaskOptions & { rewardFuncs?: string[] },
): Promise<Tasks> {
  const choice = source ?? (options.rewardFuncs ? "chat" : undefined);
  const named = choice === undefined ? undefined : await loadTask(choice, options);
  const made = new Map<string, LoadedTask>();
  async function load(source: string): Promise<LoadedTask> {
    const task = made.get(source) ?? (await loadTask(source, options));
    if (!made.has(task.name)) made.set(task.name, task);
    made.set(source, must(made.get(task.name)));
    return must(made.get(source));
  }
  function forRow(row: JsonObject, chosen?: string): LoadedTask {
    if (named) return named;
    if (chosen !== undefined) return must(made.get(chosen));
    const type = fieldOf(row, "question_type");
    if (typeof type !== "string")
      throw new UserError(phrase`${option("task")} is required, since the row has no "question_type"`);
    // The paper's files add the data set's name, as in trajectory-sharerobot.
    const name = [...BUILT_IN.keys()].find((known) => `${type.trim().toLowerCase()}-`.startsWith(`${known}-`));
    if (!name)
      throw new Error(`the question_type "${type}" is none of: ${NAMES}. A manifest's "tasks" can add your own`);
    if (!made.has(name)) made.set(name, builtIn(name, options));
    return must(made.get(name));
  }
  return { named, load, forRow };
}
