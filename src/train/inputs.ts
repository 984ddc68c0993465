/** Everything that can be checked without the engine: settings, task, rows, prompts and the weight files. */
import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { UserError } from "../base/errors.js";
import type { Notify } from "../base/events.js";
import { type Chat, openChat } from "../chat/chat.js";
import { given, resolveSettings } from "../config/resolve.js";
import type { Settings } from "../config/schema.js";
import { findPolicy, openSource, type StoredPolicy } from "../load/policy.js";
import { encodePrompts, loadRows, type TaskRow } from "../load/prompts.js";
import { type Checkpoint, newestCheckpoint } from "../records/checkpoints.js";
import { FORMAT_VERSION, type RunConfig } from "../records/format.js";
import type { Prompt } from "../rollout/responses.js";
import { DEFAULT_SECTIONS, tagsOf } from "../tasks/format.js";
import { loadTask, OBJECT_TASK } from "../tasks/registry.js";
import type { Task } from "../tasks/task.js";
import { type LoraPlan, planLora } from "./lora-plan.js";
import { checkSameRun, earlierRun, withEarlier } from "./resume.js";

export type FitCommand = "train" | "sft";

export interface Inputs<C extends FitCommand = FitCommand> {
  settings: Settings<C> & { maxSteps: number };
  config: RunConfig;
  task: Task;
  sections: readonly string[];
  chat: Chat;
  rows: TaskRow[];
  prompts: Prompt[];
  evalPrompts: Prompt[] | undefined;
  stored: StoredPolicy;
  lora: LoraPlan | undefined;
  /** Present if the folder already holds this run. */
  resumed: { checkpoint: Checkpoint | undefined } | undefined;
  notify: Notify;
}

function digestOf(rows: readonly TaskRow[]): string {
  return rows.reduce((hash, row) => hash.update(JSON.stringify(row.data)), createHash("sha256")).digest("hex");
}

export async function readInputs<C extends FitCommand>(
  command: C,
  options: { task?: string | object; out?: string; resume?: boolean },
  notify: Notify,
): Promise<Inputs<C>> {
  const earlier = earlierRun(command, options);
  const taskObject = typeof options.task === "object" ? options.task : undefined;
  const named = given({ ...options, task: taskObject ? OBJECT_TASK : options.task });
  const asked: Settings<FitCommand> = resolveSettings<FitCommand>(command, withEarlier(named, earlier));
  const { task, name } = await loadTask(taskObject ?? asked.task);
  const rows = loadRows(task, asked, "train");
  const evaluates = asked.evalData !== undefined || asked.data === undefined;
  if (asked.evalSteps && !evaluates) throw new UserError("--eval-steps needs --eval-data.");
  const evalRows = evaluates ? loadRows(task, { ...asked, data: asked.evalData }, "test", asked.evalRows) : undefined;

  const source = await openSource(asked, notify);
  const { architecture, repository } = source.files;
  const sections = task.sections ?? DEFAULT_SECTIONS;
  const chat = openChat(source.files, tagsOf(sections));
  if (!chat.hasTemplate)
    notify({ type: "note", message: "The model has no chat template, so prompts are plain text." });
  const context = { chat, architecture, sections, settings: asked, notify };
  const prompts = encodePrompts(rows, context);
  const evalPrompts = evalRows && encodePrompts(evalRows, context);

  // A checkpoint holds all that it needs of the starting adapter, which may be gone by now.
  const checkpoint = earlier && newestCheckpoint(asked.out);
  const isGone =
    checkpoint && source.adapter && !existsSync(source.adapter) && resolve(source.adapter) === earlier.adapter;
  const stored = await findPolicy(
    { ...source, adapter: checkpoint && earlier.usePeft ? checkpoint.folder : source.adapter },
    notify,
  );
  const located = {
    ...asked,
    model: repository.id,
    revision: repository.commit,
    adapter: isGone ? (earlier.adapter as string) : source.adapter,
    task: name,
    data: asked.data && resolve(asked.data),
    evalData: asked.evalData && resolve(asked.evalData),
    out: resolve(asked.out),
  };
  const batches = Math.ceil((asked.numTrainEpochs * prompts.length) / asked.promptsPerStep);
  const maxSteps = asked.maxSteps ?? batches * ("numIterations" in asked ? asked.numIterations : 1);
  const digests = { data: digestOf(rows), evalData: evalRows && digestOf(evalRows) };
  const configOf = (settings: object): RunConfig => ({
    formatVersion: FORMAT_VERSION,
    command,
    ...given(settings),
    digests,
  });
  if (earlier) checkSameRun(earlier, configOf(located), asked.out);

  const lora = planLora(located, stored);
  const sizes = lora && { loraR: lora.rank, loraAlpha: lora.alpha };
  const settings = { ...located, ...sizes, maxSteps } as Inputs<C>["settings"];
  const config = configOf({ ...settings, resume: undefined });
  const resumed = earlier && { checkpoint };
  return { settings, config, task, sections, chat, rows, prompts, evalPrompts, stored, lora, resumed, notify };
}
