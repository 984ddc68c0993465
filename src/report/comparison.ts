/** A comparison's tables and conclusions, from whatever its folder holds so far. */
import { join } from "node:path";
import { isFlat } from "../objective/advantages.js";
import { HELD_OUT, type RunConfig } from "../run/format.js";
import { RunFolder } from "../run/run-folder.js";
import { runPath, type Study } from "../run/study.js";
import { must } from "../util/errors.js";
import { deviation, mean, range } from "../util/numbers.js";
import { type Curve, damageText, History, SPIKE, valueAt } from "./history.js";
import { type Estimate, estimate, studentT } from "./interval.js";
import { duration, fixed, MISSING, signed } from "./number-text.js";
import { listed, nameOfScoredRows } from "./terms.js";

export interface SeedRun {
  seed: number;
  /** The run's folder, relative to the comparison's. */
  path: string;
  history: History;
  /** The config is undefined if the run has not begun. */
  config: RunConfig | undefined;
  scores: Curve;
}

export interface ArmRuns {
  name: string;
  /** Set for an SFT arm among GRPO arms. Its steps are not theirs, so it is scored at its end and sets no common step. */
  isApart: boolean;
  runs: SeedRun[];
  /**
   * The runs that are scored. A run that has just begun would pull every arm back to its step, and one whose rewards were
   * edited has scores that cannot be ranked with the others'.
   */
  finished: SeedRun[];
}

interface Standing {
  score: Estimate | null;
  /** The difference from the first arm, paired by seed. */
  difference: Estimate | null;
}

/** Every estimate is a mean over seeds, and null if nothing was logged for it. */
export interface Comparison {
  metric: string;
  /** The most steps, and the most seconds of training, that every finished run has reached. */
  steps: number | null;
  seconds: number | null;
  /** Sentences on which arm leads, at equal steps and at equal time. There are none until a run has finished. */
  conclusions: string[];
  arms: {
    name: string;
    /** The seeds whose runs have finished. */
    seeds: number[];
    atEqualSteps: Standing;
    atEqualTime: Standing;
    secondsPerStep: Estimate | null;
    tokensPerStep: Estimate | null;
    /** The paper's GSS@10: how many steps had over 10 times the mean gradient norm. */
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
    const finished = runs.filter(
      ({ history, config }) =>
        config?.rewardsEditedAt === undefined &&
        [...history.evaluations.keys()].some(
          (logged) => history.evaluation(logged).x.at(-1) === Number(config?.maxSteps),
        ),
    );
    return { name, isApart: command === "sft" && arms.some((arm) => arm.command === "train"), runs, finished };
  });
}

type ScoreOf = (run: SeedRun) => number;

/** The score of each finished run that has one, by its seed. */
function bySeed({ isApart, finished }: ArmRuns, scoreOf: ScoreOf): Map<number, number> {
  const scored = finished.map(
    (run) => [run.seed, isApart ? valueAt(run.scores, run.history.steps) : scoreOf(run)] as const,
  );
  return new Map(scored.filter(([, score]) => Number.isFinite(score)));
}

interface Contender {
  name: string;
  /** The arm's score with each seed. */
  scores: ReadonlyMap<number, number>;
}

const MOST_SEEDS = 100;

/** One arm's lead over another, paired by seed. It is sure if the chance that it is only noise is below `risk`. */
function leadOf(arm: Contender, other: Contender, sign: number, risk: number) {
  const leads = [...arm.scores]
    .map(([seed, score]) => sign * (score - (other.scores.get(seed) ?? NaN)))
    .filter(Number.isFinite);
  const { mean: size = NaN, margin = null } = estimate(leads, 1 - risk) ?? {};
  // Equal leads, which scores on few rows give by chance, have an interval of no width. The sign test judges those.
  const isSteady = margin !== null && isFlat(leads);
  const isSureWith = (seeds: number): boolean =>
    isSteady
      ? size > 0 && 2 ** (1 - seeds) < risk
      : size > (studentT(seeds - 1, 1 - risk) * deviation(leads)) / seeds ** 0.5;
  const spread = isSteady ? ` with each of ${leads.length} seeds` : margin === null ? "" : ` ± ${fixed(margin)}`;
  return {
    names: [arm.name, other.name],
    isSteady,
    isMeasured: margin !== null,
    isSure: margin !== null && isSureWith(leads.length),
    /** Whether the interval leaves out 0 before it is widened for the number of arms, as the tables show it. */
    looksSure: size > (estimate(leads)?.margin ?? Infinity),
    /** How many seeds would make a lead of this size and spread sure. */
    seedsNeeded: () => range(MOST_SEEDS, leads.length + 1).find(isSureWith),
    text: `${fixed(size)}${spread}`,
  };
}

/** Says which arm leads, if any does beyond noise. `sign` is 1 if more is better, and otherwise -1. */
function leaderText(all: readonly Contender[], sign: number): string {
  const average = ({ scores }: Contender): number => mean([...scores.values()]);
  const arms = all.filter(({ scores }) => scores.size > 0).toSorted((a, b) => sign * (average(b) - average(a)));
  const [top, second] = arms;
  if (!top || !second) return "fewer than two arms have a score, so there is nothing to compare.";
  // The leader is picked for its score, so its intervals must hold for every pair of arms at once (Bonferroni).
  const pairs = (arms.length * (arms.length - 1)) / 2;
  const lead = (arm: Contender, other: Contender) => leadOf(arm, other, sign, 0.05 / pairs);
  const beaten = (arm: Contender): string[] => arms.filter((other) => lead(arm, other).isSure).map(({ name }) => name);

  const { text, isMeasured, seedsNeeded } = lead(top, second);
  const highest = `${top.name} has the best mean, ${fixed(average(top))}`;
  if (beaten(top).length === arms.length - 1)
    return `${top.name} leads, beyond noise. It has ${fixed(average(top))}, and is ahead of ${second.name} by ${text}.`;
  const ahead = arms.find((arm) => beaten(arm).length > 0);
  if (ahead)
    return `no arm leads all the others. ${highest}. Beyond noise, ${ahead.name} is ahead of ${listed(beaten(ahead))}.`;
  if (!isMeasured) return `${highest}, but it takes two or more seeds to tell a lead from noise.`;
  const likely = arms.flatMap((arm) => arms.map((other) => lead(arm, other))).find(({ looksSure }) => looksSure);
  if (likely) {
    const doubt = likely.isSteady
      ? "Equal leads give no measure of the noise"
      : `That interval holds 0 only because it is widened for ${pairs} pairs of arms`;
    return `${likely.names.join(" is ahead of ")} by ${likely.text}. ${doubt}, so it takes ${likely.seedsNeeded()} seeds with such a lead to rule out chance.`;
  }
  if (average(top) === average(second)) return `no difference is beyond noise. ${highest}, and so has ${second.name}.`;
  const needed = seedsNeeded();
  return `no difference is beyond noise. ${highest}, but its lead over ${second.name} is ${text}. It would take ${needed ? `about ${needed}` : `over ${MOST_SEEDS}`} seeds to show such a lead.`;
}

/** Generated rows differ from seed to seed, so only runs with one seed are compared. */
function haveOtherRows(arms: readonly ArmRuns[]): boolean {
  const runs = arms.flatMap(({ finished }) => finished);
  const rows = new Map(runs.map(({ seed, config }) => [seed, config?.digests.evalData]));
  return runs.some(({ seed, config }) => config?.digests.evalData !== rows.get(seed));
}

/** Says where an arm's scores are not those of held-out rows under one reward, or its logs are damaged. */
function caveatsOf({ name, runs, finished }: ArmRuns, metric: string): string[] {
  const kinds = new Set(finished.map(({ config }) => nameOfScoredRows(must(config), metric)));
  kinds.delete(HELD_OUT);
  const edited = runs.filter(({ config }) => config?.rewardsEditedAt !== undefined);
  return [
    ...(kinds.size > 0 ? [`${name} was scored on ${listed(kinds)}, so it may do less well on new rows.`] : []),
    ...runs.flatMap(({ history }) => damageText(history.damage) || []),
    ...edited.map(
      ({ seed, config }) =>
        `${name}, seed ${seed}, is left out, because its rewards were edited after step ${config?.rewardsEditedAt}.`,
    ),
  ];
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
    const diagnostics = arm.finished.map(({ history }) => history.diagnostics(arm.isApart ? undefined : must(steps)));
    const over = (name: keyof (typeof diagnostics)[number]): Estimate | null =>
      estimate(diagnostics.map((run) => run[name]));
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
  conclusions.push(...arms.flatMap((arm) => caveatsOf(arm, metric)));
  return { metric, steps, seconds, conclusions, arms: rows };
}

export function cell(value: Estimate | null, digits = 3, format: typeof signed = fixed): string {
  if (!value) return MISSING;
  return `${format(value.mean, digits)}${value.margin === null ? "" : ` ± ${fixed(value.margin, digits)}`}`;
}

/** Each table is a list of rows of cells, with the header first. */
export function comparisonTables({ metric, steps, seconds, arms }: Comparison): Record<"scores" | "costs", string[][]> {
  const versus = `minus ${arms[0]?.name}`;
  const [atSteps, atTime] = [
    `${metric} at ${steps === null ? "equal steps" : `step ${fixed(steps, 0)}`}`,
    `${metric} at ${seconds === null ? "equal time" : duration(seconds)}`,
  ];
  // An interval of no width would claim a certainty that a few equal values do not give.
  const scoreCell = (value: Estimate | null, format: typeof signed): string =>
    value && (value.margin ?? 1) < 1e-9 ? `${format(value.mean)} with each seed` : cell(value, 3, format);
  const cells = ({ score, difference }: Standing): string[] => [scoreCell(score, fixed), scoreCell(difference, signed)];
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
