/** A comparison's table, from whatever its folder holds so far. */
import { join } from "node:path";
import type { RunConfig } from "../run/format.js";
import { RunFolder } from "../run/run-folder.js";
import { runPath, type Study } from "../run/study.js";
import { must } from "../util/errors.js";
import { duration, fixed, MISSING, signed } from "./figures.js";
import { type Curve, History, SPIKE, valueAt } from "./history.js";
import { type Estimate, estimate } from "./interval.js";
import { leaderText } from "./leader.js";

export interface SeedRun {
  seed: number;
  /** Relative to the comparison's folder. */
  path: string;
  history: History;
  /** Undefined if the run has not begun. */
  config: RunConfig | undefined;
  scores: Curve;
}

export interface ArmRuns {
  name: string;
  /** An SFT step is no GRPO step, so SFT arms among others are scored at their end, and limit nobody. */
  isApart: boolean;
  runs: SeedRun[];
  /** Only these count, so that a run which has just begun does not pull every arm back to its step. */
  finished: SeedRun[];
}

interface Standing {
  score: Estimate | null;
  /** From the first arm, paired by seed. */
  difference: Estimate | null;
}

/** Every estimate is a mean over seeds, and null if nothing was logged for it. */
export interface Comparison {
  metric: string;
  /** The most steps, and the most seconds of training, that every finished run has reached. */
  steps: number | null;
  seconds: number | null;
  /** Sentences on which arm leads, at equal steps and at equal time. Empty until a run has finished. */
  conclusions: string[];
  arms: {
    name: string;
    /** Those whose runs have finished. */
    seeds: number[];
    atEqualSteps: Standing;
    atEqualTime: Standing;
    secondsPerStep: Estimate | null;
    tokensPerStep: Estimate | null;
    /** GSS@10. */
    gradientSpikes: Estimate | null;
    noZeroRate: Estimate | null;
    inconsistencyRate: Estimate | null;
  }[];
}

export function readArms(folder: string, { arms, seeds, metric }: Study): ArmRuns[] {
  return arms.map(({ name, command }) => {
    const runs = seeds.map((seed): SeedRun => {
      const path = runPath(name, seed);
      const [config, history] = [new RunFolder(join(folder, path)).config(), new History(join(folder, path))];
      return { seed, path, history, config, scores: history.evaluation(metric) };
    });
    const finished = runs.filter(({ history, config }) =>
      [...history.evaluations.keys()].some(
        (logged) => history.evaluation(logged).x.at(-1) === Number(config?.maxSteps),
      ),
    );
    return { name, isApart: command === "sft" && arms.some((arm) => arm.command === "train"), runs, finished };
  });
}

type ScoreOf = (run: SeedRun) => number;

/** Of the finished runs that have a score. */
function bySeed({ isApart, finished }: ArmRuns, scoreOf: ScoreOf): Map<number, number> {
  const scored = finished.map(
    (run) => [run.seed, isApart ? valueAt(run.scores, run.history.steps) : scoreOf(run)] as const,
  );
  return new Map(scored.filter(([, score]) => Number.isFinite(score)));
}

/** Generated rows differ from seed to seed, so only runs with one seed are held against each other. */
function haveOtherRows(arms: readonly ArmRuns[]): boolean {
  const runs = arms.flatMap(({ finished }) => finished);
  const rows = new Map(runs.map(({ seed, config }) => [seed, config?.digests.evalData]));
  return runs.some(({ seed, config }) => config?.digests.evalData !== rows.get(seed));
}

export function tabulate(arms: readonly ArmRuns[], metric: string): Comparison {
  const paced = arms.flatMap(({ isApart, finished }) => (isApart ? [] : finished));
  const least = (limit: "steps" | "seconds"): number | null =>
    paced.length > 0 ? Math.min(...paced.map(({ history }) => history[limit])) : null;
  const [steps, seconds] = [least("steps"), least("seconds")];

  const atSteps: ScoreOf = ({ scores }) => valueAt(scores, must(steps));
  const atTime: ScoreOf = ({ scores, history }) => valueAt(history.overTime(scores), must(seconds));

  const standing = (arm: ArmRuns, scoreOf: ScoreOf): Standing => {
    const [own, first] = [bySeed(arm, scoreOf), bySeed(must(arms[0]), scoreOf)];
    const differences = [...own].map(([seed, score]) => score - (first.get(seed) ?? NaN));
    return { score: estimate([...own.values()]), difference: arm === arms[0] ? null : estimate(differences) };
  };
  const rows = arms.map((arm) => {
    const figures = arm.finished.map(({ history }) => history.diagnostics(arm.isApart ? undefined : must(steps)));
    const over = (name: keyof (typeof figures)[number]): Estimate | null => estimate(figures.map((run) => run[name]));
    return {
      name: arm.name,
      seeds: arm.finished.map(({ seed }) => seed),
      atEqualSteps: standing(arm, atSteps),
      atEqualTime: standing(arm, atTime),
      secondsPerStep: over("secondsPerStep"),
      tokensPerStep: over("tokensPerStep"),
      gradientSpikes: over("gradientSpikes"),
      noZeroRate: over("noZeroRate"),
      inconsistencyRate: over("inconsistencyRate"),
    };
  });
  const sign = paced.some(({ config }) => config?.metricForBestModel === metric && config.greaterIsBetter === false)
    ? -1
    : 1;
  const leader = (scoreOf: ScoreOf): string =>
    leaderText(
      arms.map((arm) => ({ name: arm.name, scores: bySeed(arm, scoreOf) })),
      sign,
    );
  const by = `By ${sign > 0 ? "highest" : "lowest"} ${metric}`;
  const conclusions =
    seconds === null
      ? []
      : [
          `${by} at step ${fixed(steps, 0)}, ${leader(atSteps)}`,
          `${by} after ${duration(seconds)} of training, ${leader(atTime)}`,
        ];
  if (haveOtherRows(arms))
    conclusions.push("The arms were not all evaluated on the same rows, so their scores may not be comparable.");
  return { metric, steps, seconds, conclusions, arms: rows };
}

export function cell(value: Estimate | null, digits = 3, format: typeof signed = fixed): string {
  if (!value) return MISSING;
  return `${format(value.mean, digits)}${value.margin === null ? "" : ` ± ${fixed(value.margin, digits)}`}`;
}

/** Rows of cells, with the header first. */
export function comparisonTables({ metric, steps, seconds, arms }: Comparison): Record<"scores" | "costs", string[][]> {
  const versus = `minus ${arms[0]?.name}`;
  const [atSteps, atTime] = [
    `${metric} at ${steps === null ? "equal steps" : `step ${fixed(steps, 0)}`}`,
    `${metric} at ${seconds === null ? "equal time" : duration(seconds)}`,
  ];
  const cells = ({ score, difference }: Standing): string[] => [cell(score), cell(difference, 3, signed)];
  return {
    scores: [
      ["arm", "seeds", atSteps, versus, atTime, versus],
      ...arms.map((arm) => [arm.name, String(arm.seeds.length), ...cells(arm.atEqualSteps), ...cells(arm.atEqualTime)]),
    ],
    costs: [
      ["arm", "seconds a step", "tokens a step", `GSS@${SPIKE}`, "NoZeroRate", "inconsistency rate"],
      ...arms.map((arm) => [
        arm.name,
        cell(arm.secondsPerStep),
        cell(arm.tokensPerStep, 0),
        cell(arm.gradientSpikes, 1),
        cell(arm.noZeroRate),
        cell(arm.inconsistencyRate),
      ]),
    ],
  };
}
