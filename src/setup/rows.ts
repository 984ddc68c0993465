/** The one way in which a command gets its rows. Those to train on and those to evaluate on are kept apart. */

import { parseSettings, refuseIfAny, storedSettings } from "../config/options.js";
import {
  type Command,
  machineSettings,
  type ResponseSettings,
  rewardSettings,
  type Settings,
} from "../config/schema.js";
import { sampleOf } from "../data/sampling.js";
import type { DataSource } from "../data/sources.js";
import { sourceRun } from "../policy/source.js";
import { resultSplits } from "../rollout/stages.js";
import type { RunConfig } from "../run/format.js";
import { NO_ROWS, type RowRecord, withTeacher } from "../run/row-record.js";
import { RunFolder } from "../run/run-folder.js";
import { openAgent } from "../scoring/agents/open-agent.js";
import type { LoadedTask } from "../scoring/loaded-task.js";
import { Scorer } from "../scoring/rewards/scorer.js";
import type { Tasks } from "../tasks/registry.js";
import { must, UserError } from "../util/errors.js";
import { type Notify, note, warning } from "../util/events.js";
import { range } from "../util/numbers.js";
import { option, phrase, type Wording } from "../util/phrase.js";
import { Resources } from "../util/resources.js";
import type { Selection } from "./dataset.js";
import { type Dataset, everyRow } from "./dataset.js";
import { digestOf, distinctRows, isTrained, recordAfter, splitRows, withoutEvaluated } from "./held-out.js";
import { type Spec, type TrainingCommand, trains } from "./resolve.js";
import { evalSources, RowReader } from "./row-reader.js";
import { seenRows } from "./seen-rows.js";
import { type Success, successesOf } from "./sft-rows.js";

export interface EvaluationSet extends Selection {
  /** A lone set has no name. */
  name: string;
  /** Those of its rows that the model has been trained on, or will be in this run. */
  trained: Set<number>;
}

interface ChosenRows {
  /** The rows that the command works on: to train, to score or to answer. Absent if it is given messages instead. */
  main?: Selection;
  /** The responses that `sft` teaches in place of the rows' own. `main` then has only the rows that have some. */
  successes?: Success[];
  /** What a run evaluates on, or for `eval` the main rows. The first set is the one whose metrics have plain names. */
  evaluation: EvaluationSet[];
  /** What the model will have been trained on when the command ends. */
  record: RowRecord;
  /** Digests of the choice of training rows: now, and when the run that is resumed began. */
  choice?: { now: string; before?: string };
}

/** It holds files, threads and processes until it is disposed. */
export interface Rows extends ChosenRows, Disposable {
  scorer: Scorer;
  /** The tasks that the rows have. */
  tasks: LoadedTask[];
}

function evaluationSet(
  name: string,
  { dataset, indices }: Selection,
  record: RowRecord,
  notify: Notify,
): EvaluationSet {
  const trained = new Set(indices.filter((index) => isTrained(dataset, index, record)));
  if (trained.size > 0) {
    const which = `${trained.size} of the ${indices.length} ${name || "evaluation"} rows`;
    notify(warning(`${which} are training rows of this model, so their score does not show how it does on new ones.`));
  }
  return { name, dataset, indices, trained };
}

function warnIfUnknown({ isComplete }: RowRecord, notify: Notify): void {
  if (!isComplete)
    notify(warning("The rows that this model was trained on cannot all be found, so no row counts as held out."));
}

/** Holds the validation rows out, leaves out repeats and evaluation rows, and samples the rest. */
async function rowsToTrain(
  { settings, tasks, source, resumed }: Spec<TrainingCommand>,
  reader: RowReader,
  scorer: Scorer,
  notify: Notify,
): Promise<ChosenRows> {
  const { data, unique, validationSplit, sample, seed, evalRows } = settings;
  const dataset = await reader.read(data, "train");
  const sources: [string, DataSource | undefined][] = evalSources(settings.evalData);
  if (sources.length === 0 && !validationSplit && data === undefined) sources.push(["", undefined]);
  if (settings.evalSteps && sources.length === 0 && !validationSplit) {
    refuseIfAny([phrase`${option("evalSteps")} needs ${option("evalData")} or ${option("validationSplit")}.`]);
  }
  const sets: [string, Selection][] = [];
  for (const [name, from] of sources) {
    sets.push([name || (validationSplit ? "eval" : ""), everyRow(await reader.read(from, "test", evalRows))]);
  }

  const run = resumed ? { folder: new RunFolder(settings.out), config: resumed } : source;
  const own = await seenRows(run, { tasks, data, dataset });
  // A resumed run's record has its teacher's rows already.
  const teacher = "teacher" in settings && !resumed && sourceRun({ model: settings.teacher });
  const seen = teacher ? withTeacher(own, await seenRows(teacher, { tasks, data, dataset })) : own;
  const split = validationSplit ? splitRows(dataset, validationSplit, seen) : undefined;
  const candidates = (unique ? distinctRows(dataset) : range(dataset.count)).filter(
    (index) => !split?.withheld.has(index),
  );
  if (candidates.length === 0) {
    const why = dataset.keys.images.size > 0 ? " Rows that share an image stay together." : "";
    throw new UserError(phrase`${option("validationSplit", validationSplit)} leaves no rows to train on.${why}`, {
      code: "BAD_DATA",
    });
  }
  const left = withoutEvaluated(
    { dataset, indices: candidates },
    sets.map(([, set]) => set),
    notify,
  );
  const chosen = sampleOf(sample, left.length, ["sample rows", seed]).map((i) => must(left[i]));
  if (chosen.length === 0) throw new UserError(phrase`${option("sample", sample)} leaves no rows to train on.`);
  const successes = await successesOf(settings, { dataset, indices: chosen }, scorer, notify);
  const main = { dataset, indices: successes ? [...new Set(successes.map(({ row }) => row))] : chosen };
  if (split) {
    const { validation, wanted } = split;
    if (validation.length < wanted)
      notify(
        note(
          `Holding out ${validation.length} rows and not ${wanted}, since the model has been trained on the others.`,
        ),
      );
    sets.unshift([sets.length > 0 ? "validation" : "", { dataset, indices: validation.slice(0, evalRows) }]);
  }
  const record = recordAfter(seen, main, split?.validation ?? []);
  if (sets.length > 0) warnIfUnknown(record, notify);
  const evaluation = sets.map(([name, set]) => evaluationSet(name, set, record, notify));
  return { main, successes, evaluation, record, choice: { now: digestOf(chosen), before: resumed && own.training } };
}

/** The run's first evaluation set, which is the one that chose its best checkpoint. */
async function rowsOfRun(config: RunConfig, seen: RowRecord, reader: RowReader, evalRows?: number): Promise<Selection> {
  const { data, validationSplit, evalData, evalRows: ownLimit } = parseSettings(config.command, storedSettings(config));
  const limit = evalRows ?? ownLimit;
  if (!validationSplit) return everyRow(await reader.read(evalSources(evalData)[0]?.[1], "test", limit));
  const dataset = await reader.read(data, "train");
  const indices = distinctRows(dataset).filter((index) => seen.validation.has(must(dataset.keys.rows[index])));
  if (dataset.digest === config.digests.data && indices.length > 0)
    return { dataset, indices: indices.slice(0, limit) };
  throw new UserError(
    phrase`The run's data has changed, so the rows that it held out cannot be found again. Give ${option("data")}.`,
    { code: "BAD_DATA" },
  );
}

/** The rows that training would hold out of `dataset`. It refuses a split that takes in rows which were trained on. */
function rowsOfSplit(dataset: Dataset, size: number, seen: RowRecord): number[] {
  const { validation, wanted } = splitRows(dataset, size, seen);
  const unseen = validation.filter((index) => !isTrained(dataset, index, seen)).length;
  if (unseen === validation.length && unseen >= wanted) return validation;
  throw new UserError(
    phrase`${option("validationSplit", size)} asks for ${wanted} held-out rows, and the model has been trained on all but
      ${unseen} of these. Leave out ${option("data")} and ${option("validationSplit")} to score the rows that its run held out, or give other
      ${option("data")}.`,
    { code: "BAD_DATA" },
  );
}

/** `eval` scores the rows of `data`, or else those that a split, a recipe or the model's own run holds out. */
async function rowsToScore(
  { settings, tasks, source }: Spec<"eval">,
  reader: RowReader,
  notify: Notify,
): Promise<ChosenRows> {
  const { data, trainingRecipe: recipe, evalRows } = settings;
  const size = settings.validationSplit ?? (data === undefined ? recipe?.validationSplit : undefined);
  const run = source?.config;
  const runHoldsOut = run && data === undefined && (run.validationSplit ?? run.evalData) !== undefined;
  const splitData = data ?? recipe?.data ?? (run?.data as Settings<"sft">["data"]);
  const dataset = size ? await reader.read(splitData, "train") : undefined;
  const record = await seenRows(source, { tasks, data: splitData, dataset });
  let [main, holder]: [Selection | undefined, Wording?] = [undefined];
  if (size && dataset) {
    main = { dataset, indices: rowsOfSplit(dataset, size, record).slice(0, evalRows) };
    holder = phrase`${option("validationSplit", size)} holds`;
  } else if (runHoldsOut && !tasks.named?.task.generate) {
    [main, holder] = [await rowsOfRun(run, record, reader, evalRows), "the run held"];
  } else if (data === undefined && recipe?.data) {
    throw new UserError(
      phrase`The recipe holds no rows out, and its data is what it trains on. Give the rows to score as ${option("data")}.`,
      { code: "BAD_OPTION" },
    );
  } else {
    if (runHoldsOut)
      notify(note(phrase`Scoring the task's own test rows. Give ${option("data")} for those that the run held out.`));
    main = everyRow(await reader.read(data, "test", evalRows));
  }
  const set = evaluationSet("", main, record, notify);
  warnIfUnknown(record, notify);
  if (holder && set.trained.size === 0 && record.isComplete) {
    notify(note(phrase`Scoring ${set.indices.length} rows that ${holder} out of training.`));
  }
  return { main, evaluation: [set], record };
}

function rolloutProblems(command: Command, settings: object): Wording[] {
  if (command === "sft") return ["sft needs a task with a prompt, and this one has a rollout."];
  const isStratified = "siblingSampling" in settings && settings.siblingSampling === "stratified";
  return isStratified ? [phrase`A task's rollout takes no ${option("siblingSampling", "stratified")}.`] : [];
}

/** Gives its tools to the task that was named, and to each that a manifest loads later. */
async function withAgents(
  tasks: Tasks,
  command: Command,
  settings: ResponseSettings,
  scorer: Scorer,
  resources: Resources,
  notify: Notify,
): Promise<Tasks> {
  const equipped = new Set<LoadedTask>();
  const equip = async (task: LoadedTask): Promise<LoadedTask> => {
    if (equipped.has(task)) return task;
    equipped.add(task);
    if (task.task.rollout) refuseIfAny(rolloutProblems(command, settings));
    task.agent = await openAgent(task, settings, () => scorer.python, notify);
    if (task.agent) resources.use(task.agent);
    return task;
  };
  const { named } = tasks;
  if (settings.tools && !named)
    refuseIfAny([phrase`${option("tools")} needs ${option("task")} or ${option("rewardFuncs")}.`]);
  if (named) await equip(named);

  const results = "thoughts" in settings ? resultSplits(settings) : 0;
  if (results > 0 && !named?.agent) {
    refuseIfAny([phrase`${option("branchAfter", "result")} needs a ${option("task")} with tools, respond or rollout.`]);
  }
  if (results >= settings.maxTurns) {
    refuseIfAny([
      phrase`${option("branchAfter")} splits after ${results} results, which needs ${option("maxTurns", results + 1)} or more.`,
    ]);
  }
  return named ? tasks : { ...tasks, load: async (source) => equip(await tasks.load(source)) };
}

async function chooseRows(spec: Spec, reader: RowReader, scorer: Scorer, notify: Notify): Promise<ChosenRows> {
  if (trains(spec.command)) return rowsToTrain(spec as Spec<TrainingCommand>, reader, scorer, notify);
  if (spec.command === "eval") return rowsToScore(spec as Spec<"eval">, reader, notify);
  const { data, split = "test", evalRows, prompt }: Partial<Settings<"generate">> = spec.settings;
  const hasRows = spec.command !== "loadModel" && prompt === undefined;
  const main = hasRows ? everyRow(await reader.read(data, split, evalRows)) : undefined;
  return { main, evaluation: [], record: NO_ROWS };
}

/** Reads and checks the rows, and starts the tasks' tools. It needs no model. */
export async function openRows(spec: Spec, notify: Notify): Promise<Rows> {
  const { command, settings } = spec;
  using resources = new Resources();
  const scorer = resources.use(new Scorer(rewardSettings.parse(settings), notify, machineSettings.parse(settings)));
  // `score` writes no prompts, so it starts no tools.
  const tasks =
    "toolTimeout" in settings ? await withAgents(spec.tasks, command, settings, scorer, resources, notify) : spec.tasks;
  const reader = resources.use(new RowReader(settings, tasks, command !== "score", notify));
  const chosen = await chooseRows(spec, reader, scorer, notify);
  return resources.moveTo({ ...chosen, scorer, tasks: reader.usedTasks() });
}
