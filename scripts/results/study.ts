/** A training study's scores: its table, its plot, and differences between its arms, paired by seed. */
import { cell } from "../../dist/report/comparison.js";
import { valueAt } from "../../dist/report/history.js";
import { estimate } from "../../dist/report/interval.js";
import { fixed, signed } from "../../dist/report/number-text.js";
import { type Chart, colourOf } from "../../dist/report/page/chart.js";
import { must } from "../../dist/util/errors.js";
import { deviation, mean } from "../../dist/util/numbers.js";
import type { RunRecord, StudyRecord } from "./records.js";

export type Figure = (run: RunRecord) => number;

export const atStart: Figure = ({ scores }) => must(scores[0])[2];
export const atEnd: Figure = ({ scores }) => must(scores.at(-1))[2];
export const seconds: Figure = ({ scores }) => must(scores.at(-1))[1];

/** A run's score after so many seconds of training, by linear interpolation. A run that ended before keeps its last score. */
export const scoreAfter = (run: RunRecord, time: number): number =>
  valueAt(
    { x: run.scores.map(([, at]) => at), y: run.scores.map(([, , score]) => score) },
    Math.min(time, seconds(run)),
  );

export class Study {
  /** The longest time of training that every run reached. */
  readonly equalTime: number;

  constructor(private readonly record: StudyRecord) {
    this.equalTime = Math.min(...Object.values(record).flatMap((runs) => Object.values(runs).map(seconds)));
  }

  readonly atEqualTime: Figure = (run) => scoreAfter(run, this.equalTime);

  private over(arm: string, figure: Figure): number[] {
    return Object.values(this.record[arm] ?? {}).map(figure);
  }

  get arms(): string[] {
    return Object.keys(this.record);
  }

  mean(arm: string, figure: Figure): number {
    return mean(this.over(arm, figure));
  }

  /** The seconds and the score at each step where all runs were evaluated, as means over the seeds. */
  curve(arm: string): { x: number[]; y: number[] } {
    const runs = Object.values(must(this.record[arm]));
    const points = must(runs[0])
      .scores.map(([step]) => runs.flatMap(({ scores }) => scores.filter(([at]) => at === step)))
      .filter((found) => found.length === runs.length);
    const column = (part: 1 | 2): number[] => points.map((found) => mean(found.map((point) => point[part])));
    return { x: column(1), y: column(2) };
  }

  /** Gives the contrast for each seed that both arms ran. */
  paired(arm: string, other: string, contrast: (run: RunRecord, against: RunRecord) => number): number[] {
    return Object.entries(this.record[arm] ?? {}).flatMap(([seed, run]) => {
      const against = this.record[other]?.[seed];
      return against ? [contrast(run, against)] : [];
    });
  }

  lead(arm: string, other: string, figure: Figure): number[] {
    return this.paired(arm, other, (run, against) => figure(run) - figure(against));
  }

  /** Finds the fixed shape, such as T4A4, with the best mean at equal time, and says how far `auto` is from it. */
  autoAgainstBest(): string[] {
    const scoreOf = (arm: string): number => this.mean(arm, this.atEqualTime);
    const shapes = this.arms.filter((arm) => /^T\d+A\d+$/.test(arm));
    const best = must(shapes.sort((a, b) => scoreOf(b) - scoreOf(a))[0]);
    const leads = this.lead("auto", best, this.atEqualTime);
    const error = deviation(leads) / Math.sqrt(leads.length);
    return [best, signed(mean(leads)), fixed(error), mean(leads) >= -error ? "yes" : "no"];
  }

  table(arms = this.arms): string[][] {
    const [first] = Object.values(must(this.record[must(arms[0])]));
    const [steps] = must(first?.scores.at(-1));
    return [
      ["arm", "K × M", "seconds a step", "at step 0", `at step ${steps}`, `at ${fixed(this.equalTime, 0)} s`],
      ...arms.map((arm) => {
        const usual = (figure: Figure): number => this.mean(arm, figure);
        const shape = [usual((run) => run.thoughts), usual((run) => run.answers)].map((size) => +size.toFixed(1));
        const scores = [atEnd, this.atEqualTime].map((score) => cell(estimate(this.over(arm, score))));
        return [arm, shape.join(" × "), fixed(usual(seconds) / steps, 2), fixed(usual(atStart)), ...scores];
      }),
    ];
  }

  /** The table for arms whose steps cannot be compared. */
  timeTable(): string[][] {
    const rows = this.arms.map((arm) => {
      const scores = [this.atEqualTime, atEnd].map((score) => cell(estimate(this.over(arm, score))));
      return [arm, ...scores, fixed(this.mean(arm, seconds), 0)];
    });
    return [["arm", `at ${fixed(this.equalTime, 0)} s`, "at its end", "seconds to its end"], ...rows];
  }

  chart(title: string, arms: readonly string[]): Chart {
    const lines = arms.map((arm, i) => ({ name: arm, colour: colourOf(i), ...this.curve(arm) }));
    const [low, high] = [Math.min, Math.max].map((end) => end(...lines.flatMap(({ y }) => y))) as [number, number];
    const margin = 0.08 * (high - low);
    const note = "Held-out accuracy, as means over seeds.";
    return { title, note, xLabel: "seconds of training", lines, yRange: [low - margin, high + margin] };
  }
}
