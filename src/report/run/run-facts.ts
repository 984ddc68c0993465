/** Reads from a run's folder what the sections of its report need. */
import { basename } from "node:path";
import { type EvaluatedRow, evaluatedSteps, readEvaluatedRows } from "../../run/evaluated-rows.js";
import { HELD_OUT, type RunConfig } from "../../run/format.js";
import { checkpointToUse } from "../../run/recovery.js";
import { RunFolder } from "../../run/run-folder.js";
import { accuracyOf } from "../../scoring/reward-values.js";
import { UserError } from "../../util/errors.js";
import { after, type Curve, History } from "../history.js";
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

export const rowKey = ({ set, row }: EvaluatedRow): string => `${set}/${row}`;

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
  private readonly rowsRead = new Map<number, EvaluatedRow[]>();

  constructor(
    readonly folder: string,
    readonly config: RunConfig,
  ) {
    this.history = new History(folder);
    this.metric = String(config.metricForBestModel ?? "accuracy");
    this.editedAt = config.rewardsEditedAt ?? -1;
    this.scores = after(this.history.evaluation(this.metric), this.editedAt);
    this.rowsName = nameOfScoredRows(config, this.metric);
    this.sign = config.greaterIsBetter === false ? -1 : 1;
    this.chosen = chosenOf(folder, this.passedOver);
    this.rowSteps = evaluatedSteps(folder).filter((evaluated) => this.scores.x.includes(evaluated));
  }

  get isHeldOut(): boolean {
    return this.rowsName === HELD_OUT;
  }

  get isFinished(): boolean {
    return this.history.steps >= Number(this.config.maxSteps);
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

  rows(step: number): EvaluatedRow[] {
    const rows = this.rowsRead.get(step) ?? readEvaluatedRows(this.folder, step);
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
