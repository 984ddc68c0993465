/** Reads from a run's folder what the sections of its report need. */
import { existsSync } from "node:fs";
import { basename, join } from "node:path";
import { schemaOf } from "../../config/options.js";
import { checkpointName } from "../../run/checkpoints.js";
import { type MarkedRow, markedRow } from "../../run/evaluated-pictures.js";
import { type EvaluatedRow, evaluatedRowsPath, evaluatedSteps } from "../../run/evaluated-rows.js";
import { HELD_OUT, type RunConfig } from "../../run/format.js";
import { readLines } from "../../run/logs.js";
import { checkpointToUse } from "../../run/recovery.js";
import { RunFolder } from "../../run/run-folder.js";
import { accuracyOf, rewardNames } from "../../scoring/metrics.js";
import { must, UserError } from "../../util/errors.js";
import { after, type Curve, History } from "../history.js";
import { type Method, methodOf, type StoredTree, sampledTrees } from "../sampled-trees.js";
import { nameOfScoredRows } from "../terms.js";

/** A score that each evaluated row has. */
export interface RowScore {
  name: string;
  /** 1 if more is better, and otherwise -1. */
  sign: number;
  /** The evaluation set that the run's score is taken from. */
  set: string | undefined;
  of(row: EvaluatedRow): number | null;
}

export const rowKey = ({ set, row }: Pick<EvaluatedRow, "set" | "row">): string => `${set}/${row}`;

function chosenOf(folder: string, warnings: string[]): RunFacts["chosen"] {
  try {
    const path = checkpointToUse(new RunFolder(folder), (event) => "message" in event && warnings.push(event.message));
    return { name: basename(path), step: Number(path.split("-").at(-1)) };
  } catch (error) {
    if (error instanceof UserError) return undefined;
    throw error;
  }
}

export class RunFacts {
  readonly history: History;
  /** The evaluation metric that is the run's score. */
  readonly metric: string;
  /** The score at each evaluation under the present rewards. Earlier ones cannot be compared with these. */
  readonly scores: Curve;
  /** 1 if a higher score is better, and otherwise -1. */
  readonly sign: number;
  /** The last step under earlier rewards, or -1 if the rewards were never edited. */
  readonly editedAt: number;
  /** What to call the rows that the score is measured on, such as "held-out rows" or "training rows". */
  readonly rowsName: string;
  /** The checkpoint that the folder stands for: its best, or else its newest, that is not damaged. */
  readonly chosen?: { name: string; step: number };
  /** Why a better or newer checkpoint was not chosen. */
  readonly passedOver: string[] = [];
  /** The steps of `scores` whose evaluated rows are stored. */
  readonly rowSteps: number[];
  /** The step whose rows are counted and shown: the chosen checkpoint's if they are stored, and otherwise the newest. */
  readonly shownStep: number | undefined;
  readonly trees: StoredTree[];
  /** The shape of the trees that the run really sampled. */
  readonly method?: Method;
  /** What is wrong with each line that has been left out so far. */
  readonly damage: Set<string>;
  private readonly rowsRead = new Map<number, MarkedRow[]>();

  constructor(
    readonly folder: string,
    readonly config: RunConfig,
  ) {
    this.history = new History(folder);
    this.damage = new Set(this.history.damage);
    this.trees = sampledTrees(folder, this.onDamage);
    this.method = methodOf(this.trees, [this.history]);
    this.metric = String(config.metricForBestModel ?? "accuracy");
    this.editedAt = config.rewardsEditedAt ?? -1;
    this.scores = after(this.history.evaluation(this.metric), this.editedAt);
    this.rowsName = nameOfScoredRows(config, this.metric);
    this.sign = config.greaterIsBetter === false ? -1 : 1;
    this.chosen = chosenOf(folder, this.passedOver);
    this.rowSteps = evaluatedSteps(folder).filter((evaluated) => this.scores.x.includes(evaluated));
    this.shownStep = this.rowSteps.slice(1).find((step) => step === this.chosen?.step) ?? this.rowSteps.at(-1);
  }

  readonly onDamage = (message: string): void => {
    this.damage.add(message);
  };

  get isHeldOut(): boolean {
    return this.rowsName === HELD_OUT;
  }

  get evaluates(): boolean {
    return this.history.evaluations.size > 0 || this.config.rows.evaluation.length > 0;
  }

  get hasAllSteps(): boolean {
    return this.history.steps >= Number(this.config.maxSteps);
  }

  /** A run that evaluates does so after its last step, and has not finished until that is logged. */
  get isFinished(): boolean {
    const { history } = this;
    const isEvaluated = [...history.evaluations.values()].some(({ x }) => x.includes(history.steps));
    return this.hasAllSteps && (isEvaluated || !this.evaluates);
  }

  get hasLastCheckpoint(): boolean {
    return existsSync(join(this.folder, checkpointName(this.history.steps)));
  }

  /** The names of the task's rewards. `sft` calls them only when it evaluates. */
  get rewardNames(): string[] {
    const logged = this.history.rewardNames;
    return logged.length > 0 ? logged : rewardNames(this.rows(this.rowSteps[0] ?? 0));
  }

  /** The value of a numeric setting, or its default where the config lacks it. */
  setting(key: string): number {
    return Number(this.config[key] ?? schemaOf("train", key)?.parse(undefined));
  }

  /** How much better than step 0 a step scores. It is NaN unless both were evaluated under the present rewards. */
  gainAt(step: number): number {
    return this.sign * ((this.scoreAt(step) ?? NaN) - (this.scoreAt(0) ?? NaN));
  }

  /** The score at `step`, or undefined if that step was not evaluated under the present rewards. */
  scoreAt(step: number): number | undefined {
    return this.scores.y[this.scores.x.indexOf(step)];
  }

  /** A metric with one point for each rollout under the present rewards. A step that reuses a rollout is no new evidence. */
  perRollout(name: string): Curve {
    const { x, y } = after(this.history.metric(name), this.editedAt);
    const isFirst = (_: number, i: number): boolean => ((x[i] ?? 1) - 1) % Number(this.config.numIterations ?? 1) === 0;
    return { x: x.filter(isFirst), y: y.filter(isFirst) };
  }

  rows(step: number): MarkedRow[] {
    const rows = this.rowsRead.get(step) ?? [
      ...readLines(evaluatedRowsPath(this.folder, step), markedRow, this.onDamage),
    ];
    this.rowsRead.set(step, rows);
    return rows;
  }

  /** How to score one row. A task's own metric has no value for one row, so the total reward stands in for it. */
  rowScore(): RowScore {
    const rows = this.rows(this.rowSteps[0] ?? 0);
    const named = rows.find(({ set }) => set !== undefined && this.metric.startsWith(`${set}/`))?.set;
    const [set, name] = named ? [named, this.metric.slice(named.length + 1)] : [rows[0]?.set, this.metric];
    const { sign } = this;
    if (name === "accuracy") return { name, sign, set, of: accuracyOf };
    if (name !== "reward" && rows.some(({ rewards }) => Object.hasOwn(rewards, name)))
      return { name, sign, set, of: ({ rewards }) => rewards[name] ?? null };
    return { name: "reward", sign: name === "reward" ? sign : 1, set, of: ({ reward }) => reward };
  }
}

/** Reads a folder that is known to hold a run. */
export const readRun = (folder: string): RunFacts => new RunFacts(folder, must(new RunFolder(folder).config()));
