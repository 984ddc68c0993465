/** Several arms over several seeds. All that it knows of its progress is in the runs' own folders. */
import { randomUUID } from "node:crypto";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import type { Comparison } from "../report/comparison.js";
import { type Report, writeReport } from "../report/write.js";
import { FORMAT_VERSION } from "../run/format.js";
import { readStudy, runPath, STUDY_FILE, type Study } from "../run/study.js";
import type { AnyRow } from "../scoring/task.js";
import { readInputs } from "../setup/read-inputs.js";
import { checkSameRun, earlierRun } from "../setup/resume.js";
import { blame, blameAsync, must, UserError } from "../util/errors.js";
import { type Hooks, type Notify, silent, withHooks } from "../util/events.js";
import { writeJson } from "../util/files.js";
import { isFolder, isVacant } from "../util/folders.js";
import { type Arm, type Design, designOf } from "./compare/arms.js";
import { type SftOptions, sft } from "./sft.js";
import { type TrainOptions, train } from "./train.js";

/** A list of values makes an arm for each. */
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
  /** Default: 0, 1 and 2. */
  seeds?: number[];
  /** The evaluation metric that is the score. Default: `metricForBestModel`. */
  metric?: string;
};

export type CompareResult = Report & { comparison: Comparison };

function checkFolder(out: string): void {
  // A kill may have left a part of the first study.json.
  const isUnused = isVacant(out) || (isFolder(out) && readdirSync(out).every((name) => name.startsWith(STUDY_FILE)));
  if (!readStudy(out) && !isUnused) {
    throw new UserError(`${out} already exists and is not a comparison's folder. Choose another --out.`, {
      code: "OUT_EXISTS",
    });
  }
}

/**
 * Reads an arm's inputs as a new run would, and holds the runs that it has against them. Resuming alone would keep a
 * setting that has since left the recipe, for the old seeds only. Returns the digest of the arm's rows.
 */
async function checkArm(arm: Arm, { out, seeds }: Design, notify: Notify): Promise<string> {
  const fresh = {
    ...arm.settings,
    ...(arm.teacher && { fromRun: undefined }),
    seed: seeds[0],
    out: join(out, randomUUID()),
  };
  using inputs = await readInputs(arm.command, fresh, {
    onProgress: (event) => event.type === "progress" && notify(event),
  });
  if (inputs.evalSets.length === 0) throw new UserError("a score needs --eval-data or --validation-split.");
  for (const seed of seeds) {
    const folder = join(out, runPath(arm.name, seed));
    const earlier = earlierRun(arm.command, { out: folder, resume: true });
    if (!earlier) continue;
    // Generated rows differ from seed to seed.
    const digests =
      seed === seeds[0] ? { ...inputs.config.digests, fromRun: earlier.digests.fromRun } : earlier.digests;
    checkSameRun(earlier, { ...inputs.config, seed, digests }, folder);
  }
  return inputs.config.digests.data;
}

async function checkArms(design: Design, notify: Notify): Promise<void> {
  const digests = new Map<string, string>();
  for (const arm of design.arms) {
    notify({ type: "note", message: `Checking ${arm.name}.` });
    await blameAsync(`Arm "${arm.name}"`, async () => {
      digests.set(arm.name, await checkArm(arm, design, notify));
      if (arm.teacher && digests.get(arm.teacher) !== digests.get(arm.name)) {
        throw new UserError(`it must have the same rows as "${arm.teacher}", which it learns from.`);
      }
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

  // One run's failure, such as a teacher with no success to learn from, must not cost the hours of the others.
  const failures = new Map<string, string>();
  const runs = seeds.flatMap((seed) => arms.map((arm) => ({ seed, ...arm })));
  let report: Report | undefined;
  for (const [i, { seed, name, command, settings, teacher }] of runs.entries()) {
    const [folder, fromRun] = [join(out, runPath(name, seed)), teacher && join(out, runPath(teacher, seed))];
    notify({ type: "note", message: `Run ${i + 1} of ${runs.length}: ${name}, seed ${seed}.` });
    let logged: string[] | undefined;
    try {
      if (fromRun && failures.has(fromRun)) throw new UserError(`${teacher}, which it learns from, has failed.`);
      const run = { ...settings, ...(fromRun && { fromRun }), seed, out: folder, resume: true };
      const { evaluations } = await { train, sft }[command](run as never, hooks);
      logged = Object.keys(must(evaluations.at(-1))).filter((key) => key !== "step");
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      failures.set(folder, `${name}, seed ${seed}: ${error.message}`);
      notify({ type: "warning", message: must(failures.get(folder)) });
    }
    if (logged && !logged.includes(metric)) {
      throw new UserError(`--metric "${metric}" is none of those of ${name}: ${logged.join(", ")}.`);
    }
    report = writeReport(out);
  }
  if (failures.size > 0) {
    const summary = `${failures.size} of ${runs.length} runs failed; ${report?.report} has the others.`;
    throw new UserError([summary, ...failures.values()].join("\n"));
  }
  return report as CompareResult;
}
