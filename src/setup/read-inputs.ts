/** Everything that can be checked without the engine: settings, task, rows, prompts and the weight files. */
import { hash } from "node:crypto";
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { given, resolveSettings } from "../config/resolve.js";
import type { Settings } from "../config/schema.js";
import { locateSource, type Source, sourcesIn } from "../data/sources.js";
import { rankEnvironment } from "../engine/runtime/rank-environment.js";
import { type Chat, openChat } from "../model/chat/chat.js";
import { findPolicy, openSource, type StoredPolicy } from "../policy/load.js";
import { type LoraPlan, planLora } from "../policy/lora-plan.js";
import type { Prompt } from "../rollout/responses.js";
import { FORMAT_VERSION, type RunConfig } from "../run/format.js";
import { RunLock } from "../run/lock.js";
import { checkpointToResume, type Recovery } from "../run/recovery.js";
import { RunFolder } from "../run/run-folder.js";
import type { TaskRow } from "../scoring/rewards/call.js";
import { locateFunction } from "../scoring/rewards/python.js";
import type { Scorer } from "../scoring/rewards/scorer.js";
import { type Success, successesOf } from "../train/sft/successes.js";
import { teachableRows } from "../train/sft/teachable.js";
import { UserError } from "../util/errors.js";
import { type Hooks, type Notify, silent } from "../util/events.js";
import { chooseRows, everyRow, type Selection } from "./dataset.js";
import { encodePrompt, encodePrompts, type Prompts } from "./encode.js";
import { evalSources } from "./eval-sets.js";
import { inheritedSettings } from "./inherit.js";
import { wallClock } from "./origins.js";
import { checkSameRun, earlierRun, unstartedRun, withEarlier } from "./resume.js";
import { sharedSystemPrompt } from "./system-message.js";
import { Workspace, withTaskName } from "./workspace.js";

export type FitCommand = "train" | "sft";

export interface Inputs<C extends FitCommand = FitCommand> extends Disposable, Omit<Hooks, "onProgress"> {
  settings: Settings<C> & { maxSteps: number };
  config: RunConfig;
  chat: Chat;
  /** The date that `chat` gives its template. Ranks set it to the first rank's once they have met. */
  now: Date;
  /** Encodes a row that is not among the prompts. */
  encode(row: TaskRow): Prompt;
  scorer: Scorer;
  rows: Selection;
  prompts: Prompts;
  /** The first is the one whose metrics have plain names. A lone set has no name. */
  evalSets: { name: string; prompts: Prompts }[];
  /** What `sft --from-run` teaches. */
  successes: Success[] | undefined;
  stored: StoredPolicy;
  lora: LoraPlan | undefined;
  /** Present if the folder already holds this run. */
  resumed: (Recovery & { config: RunConfig }) | undefined;
  notify: Notify;
  /** Whether this is the process that writes the run folder, and its hold on that folder. */
  isFirstRank: boolean;
  lock: RunLock;
}

type Asked = Settings<FitCommand>;

async function readRows(asked: Asked, workspace: Workspace): Promise<{ rows: Selection; held: [string, Selection][] }> {
  const { data, unique, validationSplit, evalRows: limit } = asked;
  const dataset = await workspace.read(data, "train", { keyed: unique || validationSplit !== undefined });
  const { train, validation } = chooseRows(dataset, asked);
  const sources: [string, Source | undefined][] = evalSources(asked.evalData);
  if (sources.length === 0 && !validation && data === undefined) sources.push(["", undefined]);
  const held: [string, Selection][] = [];
  if (validation)
    held.push([sources.length > 0 ? "validation" : "", { dataset, indices: validation.indices.slice(0, limit) }]);
  for (const [name, source] of sources) {
    held.push([name || (validation ? "eval" : ""), everyRow(await workspace.read(source, "test", { limit }))]);
  }
  if (asked.evalSteps && held.length === 0)
    throw new UserError("--eval-steps needs --eval-data or --validation-split.", { code: "BAD_OPTION" });
  return { rows: train, held };
}

/** The paths among the settings, made absolute so that the run can be resumed from any folder. */
function locatePaths(asked: Asked): Partial<Settings<"sft">> {
  const data = sourcesIn(asked.data).map(locateSource);
  const sets = evalSources(asked.evalData).map(([name, source]) => [name, locateSource(source)] as const);
  return {
    data: data.length > 1 ? data : data[0],
    evalData: sets[0]?.[0] ? Object.fromEntries(sets) : sets[0]?.[1],
    rewardFuncs: asked.rewardFuncs?.map(locateFunction),
    tools: asked.tools?.map(locateFunction),
    fromRun: "fromRun" in asked && asked.fromRun ? resolve(asked.fromRun) : undefined,
    urdfs: asked.urdfs && resolve(asked.urdfs),
    out: resolve(asked.out),
  };
}

async function gather<C extends FitCommand>(
  command: C,
  asked: Asked,
  earlier: RunConfig | undefined,
  workspace: Workspace,
  notify: Notify,
): Promise<Omit<Inputs<C>, keyof Disposable | "isFirstRank" | "lock">> {
  const { rows: chosen, held } = await readRows(asked, workspace);
  const successes = "fromRun" in asked && asked.fromRun ? await successesOf(asked.fromRun, chosen) : undefined;
  const rows = command === "sft" && !successes && asked.badRows === "skip" ? teachableRows(chosen, notify) : chosen;
  if (command === "train" || held.length > 0) await workspace.scorer.prepare(workspace.usedTasks());

  const source = await openSource(asked, notify);
  const { architecture, repository } = source.files;
  const startedAt = earlier ? earlier.startedAt : wallClock(new Date());
  const now = new Date(startedAt ?? Date.now());
  const chat = openChat(source.files, workspace.tags(), { ...asked, now });
  if (!chat.hasTemplate)
    notify({ type: "note", message: "The model has no chat template, so prompts are plain text." });
  const context = { chat, architecture, settings: asked, notify };
  const prompts = encodePrompts(rows, context);
  const evalSets = held.map(([name, selection]) => ({ name, prompts: encodePrompts(selection, context) }));

  // A checkpoint holds all that it needs of the starting adapter, which may be gone by now.
  const resumed = earlier && { ...checkpointToResume(new RunFolder(asked.out)), config: earlier };
  const checkpoint = resumed?.checkpoint;
  const isGone =
    earlier &&
    checkpoint &&
    source.adapter &&
    !existsSync(source.adapter) &&
    resolve(source.adapter) === earlier.adapter;
  const stored = await findPolicy(
    { ...source, adapter: checkpoint && earlier?.usePeft ? checkpoint.folder : source.adapter },
    notify,
  );
  const located = {
    ...asked,
    ...locatePaths(asked),
    model: repository.id,
    revision: repository.commit,
    adapter: isGone ? (earlier.adapter as string) : source.adapter,
    task: workspace.tasks.named?.name,
  };
  const batches = Math.ceil((asked.numTrainEpochs * (successes?.length ?? prompts.count)) / asked.promptsPerStep);
  const maxSteps = asked.maxSteps ?? batches * ("numIterations" in asked ? asked.numIterations : 1);
  const digests = {
    data: rows.dataset.digest,
    evalData:
      held.length > 0 ? hash("sha256", held.map(([name, { dataset }]) => name + dataset.digest).join()) : undefined,
    fromRun: successes && hash("sha256", JSON.stringify(successes)),
  };
  const configOf = (settings: object): RunConfig => ({
    formatVersion: FORMAT_VERSION,
    command,
    ...given(settings),
    digests,
    startedAt,
    origins: { code: {} },
    sharedSystemPrompt: sharedSystemPrompt(prompts),
  });
  if (earlier) checkSameRun(earlier, configOf(located), asked.out);

  const lora = planLora(located, stored);
  const settings = {
    ...located,
    ...(lora && { loraR: lora.rank, loraAlpha: lora.alpha }),
    maxSteps,
  } as Inputs<C>["settings"];
  return {
    settings,
    config: configOf({ ...settings, resume: undefined }),
    chat,
    now,
    encode: (row) => encodePrompt(row, context),
    scorer: workspace.scorer,
    rows,
    prompts,
    evalSets,
    successes,
    stored,
    lora,
    resumed,
    notify,
  };
}

function checkShape({ breaks, think, algorithm, ...settings }: Settings<"train">): void {
  const splits = think && algorithm === "grpo-ma";
  if (breaks && !splits)
    throw new UserError("--breaks splits responses, so it takes neither --no-think nor --algorithm grpo.", {
      code: "BAD_OPTION",
    });
  const { branchAfter } = settings;
  const splitsOnce = branchAfter?.includes("result") ? branchAfter.length === 1 && algorithm === "grpo-ma" : splits;
  if (settings.answers === "auto" && (breaks || !splitsOnce || settings.thoughts === 1)) {
    throw new UserError(
      "--answers auto needs two or more thoughts, and none of --breaks, --no-think and --algorithm grpo.",
      { code: "BAD_OPTION" },
    );
  }
  if (settings.thoughts === "auto" && (breaks || (algorithm === "grpo-ma" && (branchAfter?.length ?? 0) > 1))) {
    throw new UserError("--thoughts auto takes neither --breaks nor several places in --branch-after.", {
      code: "BAD_OPTION",
    });
  }
}

export async function readInputs<C extends FitCommand>(
  command: C,
  options: { task?: string | object; out?: string; resume?: boolean },
  { onProgress: notify = silent, onMetrics, signal }: Hooks,
): Promise<Inputs<C>> {
  const earlier = earlierRun(command, options);
  const written = withTaskName(options);
  const stored = earlier ?? unstartedRun(command, written);
  const complete = stored
    ? withEarlier(written, stored)
    : { ...inheritedSettings(written, command, notify), ...written };
  const asked = resolveSettings<FitCommand>(command, complete);
  if ("thoughts" in asked) checkShape(asked);
  const isFirstRank = !rankEnvironment()?.rank;
  const lock = new RunLock();
  let workspace: Workspace | undefined;
  const close = (): void => {
    workspace?.[Symbol.dispose]();
    lock[Symbol.dispose]();
  };
  try {
    if (earlier && isFirstRank) lock.take(asked.out, notify);
    workspace = await Workspace.open(asked, options.task, notify);
    const gathered = await gather(command, asked, earlier, workspace, notify);
    signal?.throwIfAborted();
    return { ...gathered, isFirstRank, lock, onMetrics, signal, [Symbol.dispose]: close };
  } catch (error) {
    close();
    throw error;
  }
}
