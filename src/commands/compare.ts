import { readdirSync } from "node:fs";
import { join } from "node:path";
import { refuseIfAny } from "../config/options.js";
import type { RewardSettings } from "../config/schema.js";
import type { Workload } from "../policy/memory/pass-size.js";
import type { Comparison } from "../report/comparison.js";
import { type Report, writeReport } from "../report/write.js";
import { FORMAT_VERSION, type RunConfig } from "../run/format.js";
import { readStudy, runPath, STUDY_FILE, type Study } from "../run/study.js";
import type { LoadedTask } from "../scoring/loaded-task.js";
import { functionName } from "../scoring/rewards/python.js";
import type { AnyRow } from "../scoring/task.js";
import { rewardsOf } from "../scoring/task.js";
import { checkMemory } from "../setup/model.js";
import { resolve, runToResume } from "../setup/resolve.js";
import { cannotResume, checkSameRun } from "../setup/resume.js";
import { editedCode, textOfRewards } from "../setup/reward-code.js";
import { openRows } from "../setup/rows.js";
import { prepareTraining, type Training } from "../setup/training.js";
import { demonstrationsOf } from "../train/demonstrations.js";
import { sftWorkload } from "../train/sft.js";
import { grpoWorkload } from "../train/tree-sampling.js";
import { blame, blameAsync, must, phraseOf, UserError } from "../util/errors.js";
import { type Hooks, type Notify, note, silent, warning, withHooks } from "../util/events.js";
import { writeJson } from "../util/files.js";
import { isFolder, isVacant } from "../util/folders.js";
import { joined, option, type Phrase, phrase } from "../util/phrase.js";
import { type Arm, type Design, designOf } from "./compare/arms.js";
import { type SftOptions, sft } from "./sft.js";
import { type TrainOptions, train } from "./train.js";

/** The options of a comparison's runs. A list of values in place of one makes an arm for each value. */
type RunOptions<Row, Each = Omit<TrainOptions<Row> & SftOptions<Row>, "out" | "seed" | "resume">> = {
  [Key in keyof Each]?: Each[Key] | Each[Key][];
};

export type CompareOptions<Row = AnyRow> = RunOptions<Row> & {
  out: string;
  /**
   * What each arm changes. The first is the one that the others are measured from. With none, the lists among the
   * settings make the arms.
   */
  arms?: Record<string, RunOptions<Row> & { command?: "train" | "sft" }>;
  /** The seeds that each arm runs with. Default: 0, 1 and 2. */
  seeds?: number[];
  /** The evaluation metric that is the score. Default: `metricForBestModel`. */
  metric?: string;
};

export type CompareResult = Report & { comparison: Comparison };

function checkFolder(out: string): void {
  // A kill may have left a part of the first study.json.
  const isUnused = isVacant(out) || (isFolder(out) && readdirSync(out).every((name) => name.startsWith(STUDY_FILE)));
  if (!readStudy(out) && !isUnused) {
    throw new UserError(
      phrase`${out} already exists and is not a comparison's folder. Choose another ${option("out")}.`,
      {
        code: "OUT_EXISTS",
      },
    );
  }
}

/**
 * What a score rests on, as text. For a named reward that is the reward's own function, so arms may differ in their prompts and
 * in their other rewards. A total rests on all the rewards and their weights.
 */
function scoringOf(
  metric: string,
  tasks: readonly LoadedTask[],
  { rewardFuncs = [], rewardWeights }: RewardSettings,
): string {
  const name = must(metric.split("/").at(-1));
  const sources = tasks.map(({ task, origin, name: taskName }) => {
    const own = rewardsOf(task)[name];
    const named = own
      ? origin === "built-in"
        ? taskName
        : String(own)
      : rewardFuncs.find((spec) => functionName(spec) === name);
    if (named !== undefined) return named;
    const isTotal = name === "reward" || name === "accuracy";
    return isTotal ? [textOfRewards(task), rewardFuncs, rewardWeights] : String(task.metrics);
  });
  return JSON.stringify(sources);
}

async function workloadOf({ command }: Arm, training: Training): Promise<Workload> {
  if (command === "sft") return sftWorkload(await demonstrationsOf(training as Training<"sft">));
  return grpoWorkload((training as Training<"train">).settings, training.prompts);
}

/** Reads an arm's rows and model as its first run would, and gives the config that this run would have. */
async function dryRunOf(
  arm: Arm,
  { seeds: [seed], metric }: Design,
  notify: Notify,
): Promise<{ config: RunConfig; scoring: string }> {
  const quiet: Notify = (event) => event.type === "progress" && notify(event);
  const options = { ...arm.settings, ...(arm.learnsFrom && { fromRun: undefined }), seed };
  const spec = await resolve(arm.command, options as object, quiet, { isDryRun: true });
  using rows = await openRows(spec, quiet);
  if (rows.evaluation.length === 0) {
    throw new UserError(phrase`a score needs ${option("evalData")} or ${option("validationSplit")}.`);
  }
  const training = await prepareTraining(spec, rows, quiet);
  // What an arm learns from another is known only once that has run, so such an arm's memory is checked by its own runs.
  if (!arm.learnsFrom) await checkMemory(training, await workloadOf(arm, training), quiet);
  return { config: training.config(), scoring: scoringOf(metric, rows.tasks, spec.settings) };
}

/** Resuming alone would keep a setting that has since left the recipe, for the old seeds only, so this checks them all. */
function checkEarlierRuns(arm: Arm, config: RunConfig, { out, seeds }: Design): void {
  for (const seed of seeds) {
    const folder = join(out, runPath(arm.name, seed));
    const earlier = runToResume(arm.command, { out: folder, resume: true });
    if (!earlier) continue;
    // Generated rows differ from seed to seed.
    const digests = seed === seeds[0] ? { ...config.digests, fromRun: earlier.digests.fromRun } : earlier.digests;
    checkSameRun(earlier, { ...config, seed, digests }, folder);
    const edited = editedCode(earlier.origins.code, config.origins.code);
    if (edited.length > 0)
      throw cannotResume(folder, `${edited.join(", ")} has been edited, and its scores would be ranked with new ones`);
  }
}

async function checkArms(design: Design, notify: Notify): Promise<void> {
  const [digests, scorings] = [new Map<string, string>(), new Map<string, string>()];
  for (const arm of design.arms) {
    notify(note(`Checking ${arm.name}.`));
    await blameAsync(`Arm "${arm.name}"`, async () => {
      const { config, scoring } = await dryRunOf(arm, design, notify);
      checkEarlierRuns(arm, config, design);
      digests.set(arm.name, config.digests.data);
      if (arm.learnsFrom && digests.get(arm.learnsFrom) !== config.digests.data) {
        throw new UserError(`it must have the same rows as "${arm.learnsFrom}", which it learns from.`);
      }
      const [other] = [...scorings].find(([, earlier]) => earlier !== scoring) ?? [];
      if (other !== undefined) {
        refuseIfAny([
          phrase`its ${design.metric} comes from other rewards than that of "${other}", so the two cannot be ranked. Give ${option("metric")} the name of a reward that is the same function in both.`,
        ]);
      }
      scorings.set(arm.name, scoring);
    });
  }
}

/** Runs every arm with every seed, and tabulates them. Called again with the same `out`, it goes on where it stopped. */
export function compare<Row = AnyRow>(options: CompareOptions<Row>, hooks: Hooks = {}): Promise<CompareResult> {
  return withHooks(hooks, (watched) => runArms(options, watched));
}

async function runArms<Row>(options: CompareOptions<Row>, hooks: Hooks): Promise<CompareResult> {
  const notify = hooks.onProgress ?? silent;
  const design = designOf(options);
  const { out, seeds, metric, arms } = design;
  checkFolder(out);
  await checkArms(design, notify);
  const study: Study = {
    formatVersion: FORMAT_VERSION,
    metric,
    seeds,
    arms: arms.map(({ name, command }) => ({ name, command })),
  };
  blame(`Cannot create the folder ${out}`, () => writeJson(join(out, STUDY_FILE), study));

  // One run's failure, such as an sft arm with no success to learn from, must not cost the hours of the others.
  const failures = new Map<string, Phrase>();
  const runs = seeds.flatMap((seed) => arms.map((arm) => ({ seed, ...arm })));
  let report: Report | undefined;
  for (const [i, { seed, name, command, settings, learnsFrom }] of runs.entries()) {
    const [folder, fromRun] = [join(out, runPath(name, seed)), learnsFrom && join(out, runPath(learnsFrom, seed))];
    notify(note(`Run ${i + 1} of ${runs.length}: ${name}, seed ${seed}.`));
    let logged: string[] | undefined;
    try {
      if (fromRun && failures.has(fromRun)) throw new UserError(`${learnsFrom}, which it learns from, has failed.`);
      const run = { ...settings, ...(fromRun && { fromRun }), seed, out: folder, resume: true };
      const { evaluations } = await { train, sft }[command](run as never, hooks);
      logged = Object.keys(must(evaluations.at(-1))).filter((key) => key !== "step");
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      failures.set(folder, phrase`${name}, seed ${seed}: ${phraseOf(error)}`);
      notify(warning(must(failures.get(folder))));
    }
    if (logged && !logged.includes(metric)) {
      throw new UserError(phrase`${option("metric")} "${metric}" is none of those of ${name}: ${logged.join(", ")}.`);
    }
    report = writeReport(out);
  }
  if (failures.size > 0) {
    const summary = `${failures.size} of ${runs.length} runs failed; ${report?.report} has the others.`;
    throw new UserError(joined([summary, ...failures.values()], "\n"));
  }
  return report as CompareResult;
}
