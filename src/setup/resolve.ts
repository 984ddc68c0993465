/**
 * The one place where a command's options become its settings. Each layer wins over those before it:
 *
 *     defaults < the run that the model comes from < the run that is resumed < the user's options
 */

import { resolve as resolvePath } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { shapeOfGroup } from "../config/group-size.js";
import {
  given,
  idleOptions,
  parseSettings,
  refuseIfAny,
  rulesFor,
  schemaOf,
  storedSettings,
} from "../config/options.js";
import type { Command } from "../config/schema.js";
import { rewardSettings, type Settings, taskSettings } from "../config/schema.js";
import type { Inheritance } from "../config/settings/setting.js";
import { FLAT_GROUP_SIZE } from "../config/settings/training-settings.js";
import { type DataSource, locateSource, sourcesIn } from "../data/sources.js";
import { type SourceRun, sourceRun } from "../policy/source.js";
import type { RunConfig } from "../run/format.js";
import { RunFolder } from "../run/run-folder.js";
import { OBJECT_TASK } from "../scoring/loaded-task.js";
import { strayKeys } from "../scoring/module.js";
import { loadTasks, type Tasks } from "../tasks/registry.js";
import { type ErrorCode, UserError, withCode } from "../util/errors.js";
import { type Notify, note, warning } from "../util/events.js";
import type { JsonObject } from "../util/files.js";
import { joined, option, phrase, type Wording } from "../util/phrase.js";

export type TrainingCommand = "train" | "sft";
/** The commands that have a task. The others need no more than `parseSettings`. */
export type TaskCommand = TrainingCommand | "inspect" | "plan" | "eval" | "generate" | "loadModel" | "score";

/** What a command is to do. It is frozen, and holds no file, process or lock. */
export interface Spec<C extends TaskCommand = TaskCommand> {
  readonly command: C;
  readonly settings: Readonly<Settings<C>>;
  readonly tasks: Tasks;
  /** The run that the model comes from, if any. */
  readonly source?: SourceRun;
  /** The run that `out` already holds, and that goes on. */
  readonly resumed?: RunConfig;
}

export const trains = (command: Command): boolean => schemaOf(command, "learningRate") !== undefined;

/** Whether the task itself, and not the user's `think`, leaves its responses without a thought. */
export function hasOneSection({ named }: Tasks): boolean {
  const own = named?.task.sections ?? (named?.task.rollout && []);
  return own !== undefined && own.length < 2 && named?.sections.length === 1;
}

/** The config of the run in `out`, if it has begun. Such a folder is refused unless the user asked to resume it. */
export function runToResume(command: TrainingCommand, { out, resume }: JsonObject): RunConfig | undefined {
  if (typeof out !== "string" || new RunFolder(out).isUnused()) return undefined;
  const config = new RunFolder(out).config();
  const refuse = (code: ErrorCode, why: Wording): never => {
    throw new UserError(phrase`${out} ${why}`, { code });
  };
  if (!config)
    return refuse("OUT_EXISTS", phrase`already exists and is not a run folder. Choose another ${option("out")}.`);
  if (!resume)
    refuse(
      "OUT_EXISTS",
      phrase`already holds a run. Pass ${option("resume", true)}, or choose another ${option("out")}.`,
    );
  if (config.command !== command)
    refuse("CANNOT_RESUME", `was made by ${config.command}, so ${command} cannot resume it.`);
  return config;
}

/** A run that ended before its first step starts afresh, but a bare --resume still takes its settings. */
function unstartedRun(command: TrainingCommand, { out, resume, model }: JsonObject): RunConfig | undefined {
  const config = typeof out === "string" && resume && model === undefined ? new RunFolder(out).config() : undefined;
  return config?.command === command ? config : undefined;
}

/** What is not given again stays as it was, but a stored file cannot switch the sandbox off. */
function resumedSettings(config: RunConfig, options: JsonObject): JsonObject {
  const maxSteps = options.numTrainEpochs === undefined ? config.maxSteps : undefined;
  return given({ ...storedSettings(config), maxSteps, unsafeNoSandbox: undefined });
}

function inheritancesOf(command: TaskCommand, options: JsonObject, config: RunConfig): Inheritance[] {
  if (trains(command)) return ["form"];
  const task = options.task;
  const keepsTask = task === undefined || task === config.task || resolvePath(String(task)) === config.task;
  const data = sourcesIn(options.data as DataSource | undefined).map(locateSource);
  const splitsRunsData = options.validationSplit !== undefined && isDeepStrictEqual(data, [config.data].flat());
  const scoresRunsRows = data.length === 0 && (options.validationSplit ?? config.validationSplit ?? config.evalData);
  const readsRunsRows = command === "eval" && (splitsRunsData || scoresRunsRows);
  return ["form", "use", ...(keepsTask ? (["task"] as const) : []), ...(readsRunsRows ? (["rows"] as const) : [])];
}

/** The settings of the model's own run that this command takes over, where they differ from the defaults. */
function inheritedSettings(command: TaskCommand, options: JsonObject, config: RunConfig): JsonObject {
  const kinds = inheritancesOf(command, options, config);
  const needsThoughts = options.breaks !== undefined || options.answers === "auto" || options.algorithm === "grpo-ma";
  const inherited = Object.entries(given(storedSettings(config), command)).filter(
    ([key, value]) =>
      rulesFor(command, key).inherit?.some((kind) => kinds.includes(kind)) &&
      !(key in options) &&
      !(key === "think" && (needsThoughts || config.hasOneSection) && trains(command)) &&
      !isDeepStrictEqual(value, schemaOf(command, key)?.parse(undefined)),
  );
  return Object.fromEntries(inherited);
}

function noteInherited(inherited: JsonObject, from: unknown, notify: Notify): void {
  const brief = (value: unknown): unknown =>
    typeof value === "string" && value.length > 60 ? `${value.slice(0, 60)}…` : value;
  const named = Object.entries(inherited).map(([key, value]) => option(key, brief(value)));
  if (named.length > 0)
    notify(note(phrase`Inherited from ${from}: ${joined(named, ", ")}. Give a setting to override it.`));
}

/** What is wrong with the shape of the trees that the settings ask for. */
function shapeProblems(settings: Omit<Settings<"train">, "out">): Wording[] {
  const { breaks, think, algorithm, branchAfter, thoughts, answers } = settings;
  const [noThink, grpo] = [option("think", false), option("algorithm", "grpo")];
  const splits = think && algorithm === "grpo-ma";
  if (breaks && !splits)
    return [phrase`${option("breaks")} splits responses, so it takes neither ${noThink} nor ${grpo}.`];
  const splitsOnce = branchAfter?.includes("result") ? branchAfter.length === 1 && algorithm === "grpo-ma" : splits;
  if (answers === "auto" && (breaks || !splitsOnce || thoughts === 1)) {
    return [
      phrase`${option("answers", "auto")} needs two or more thoughts, and none of ${option("breaks")}, ${noThink} and ${grpo}.`,
    ];
  }
  if (thoughts === "auto" && (breaks || (algorithm === "grpo-ma" && (branchAfter?.length ?? 0) > 1))) {
    return [
      phrase`${option("thoughts", "auto")} takes neither ${option("breaks")} nor several places in ${option("branchAfter")}.`,
    ];
  }
  return [];
}

/** With no thought to branch after, `thoughts` is the size of the whole group, and its usual default would be too small. */
function flatDefault({ thoughts, think, branchAfter }: JsonObject, chosen: JsonObject): JsonObject {
  const branches = think || [branchAfter].flat().includes("result");
  return thoughts === undefined || "thoughts" in chosen || branches ? {} : { thoughts: FLAT_GROUP_SIZE };
}

/** A message that comes with no row needs a task only for its tags, its system prompt and its tools. */
function taskSource(command: TaskCommand, settings: JsonObject, written: unknown): string | object | undefined {
  if (typeof written === "object" && written !== null) return written;
  const hasNoRows = command === "loadModel" || settings.prompt !== undefined;
  return hasNoRows && (settings.task ?? OBJECT_TASK) === OBJECT_TASK ? "chat" : (settings.task as string | undefined);
}

/** Loads the tasks that these settings name. `source` is a built-in name, a module's path or the task itself. */
export function tasksOf(source: string | object | undefined, settings: object): Promise<Tasks> {
  const options = { ...settings, ...rewardSettings.parse(settings), ...taskSettings.parse(settings) };
  return withCode("BAD_TASK", () => loadTasks(source, options));
}

/** The options with a task object replaced by its name in a config. */
export function withTaskName(options: { task?: unknown }): JsonObject {
  return given({ ...options, task: typeof options.task === "object" && options.task ? OBJECT_TASK : options.task });
}

/** With `isDryRun`, the spec is that of a new run, whatever `out` holds and whether or not it is given. */
export async function resolve<C extends TaskCommand>(
  command: C,
  options: { task?: unknown },
  notify: Notify,
  { isDryRun = false } = {},
): Promise<Spec<C>> {
  const written = withTaskName(options);
  const writesRun = (command === "train" || command === "sft") && !isDryRun;
  const resumed = writesRun ? runToResume(command, written) : undefined;
  const stored = resumed ?? (writesRun ? unstartedRun(command, written) : undefined);
  const source = sourceRun({ ...stored, ...written });
  const inherited = source && !stored ? inheritedSettings(command, written, source.config) : {};
  const merged = { ...inherited, ...(stored && resumedSettings(stored, written)), ...written };
  const asked: Settings<TaskCommand> = parseSettings(command, merged, isDryRun ? ["out"] : []);
  if ("thoughts" in asked) refuseIfAny(shapeProblems(asked));

  const tasks = await tasksOf(taskSource(command, asked, options.task), asked);
  // A task with no tags has no thought, and the chat template, the limits and the run's config must know that too.
  const think = asked.think && tasks.named?.sections.length !== 1;
  const settings = {
    ...asked,
    think,
    ...flatDefault({ ...asked, think }, merged),
    ...shapeOfGroup({ ...asked, think }, written, notify),
  };
  const told = hasOneSection(tasks) ? given({ ...inherited, think: undefined }) : inherited;
  if (trains(command)) noteInherited(told, written.adapter ?? written.model, notify);
  const idle = idleOptions(command, written, { ...settings, hasOneSection: hasOneSection(tasks) });
  const ownTask = tasks.named?.origin === "built-in" ? undefined : tasks.named?.task;
  for (const message of [...strayKeys(ownTask), ...idle]) notify(warning(message));
  for (const value of Object.values(settings)) Object.freeze(value);
  return Object.freeze({ command, settings: Object.freeze(settings) as Settings<C>, tasks, source, resumed });
}
