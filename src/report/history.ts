/** A run's logged metrics, as a curve for each name. */

import { join } from "node:path";
import { inOrder, readMetrics } from "../run/logs.js";
import { must } from "../util/errors.js";
import { mean } from "../util/numbers.js";

/** Points in order of rising `x`. */
export interface Curve {
  x: number[];
  y: number[];
}

export const NO_CURVE: Curve = { x: [], y: [] };
/** A step is a spike if its gradient norm is over this many times the run's mean. */
export const SPIKE = 10;

/** The curve's value at `at`, interpolated linearly between its points. It is NaN outside them. */
export function valueAt({ x, y }: Curve, at: number): number {
  let [low, high] = [0, x.length - 1];
  if (!(x.length > 0 && must(x[low]) <= at && at <= must(x[high]))) return NaN;
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (must(x[middle]) <= at) low = middle;
    else high = middle;
  }
  if (x[high] === at) return must(y[high]);
  return must(y[low]) + ((at - must(x[low])) / (must(x[high]) - must(x[low]))) * (must(y[high]) - must(y[low]));
}

export function upTo({ x, y }: Curve, last: number): Curve {
  const count = x.findLastIndex((at) => at <= last) + 1;
  return { x: x.slice(0, count), y: y.slice(0, count) };
}

export function after({ x, y }: Curve, step: number): Curve {
  const skipped = x.findLastIndex((at) => at <= step) + 1;
  return { x: x.slice(skipped), y: y.slice(skipped) };
}

/** Says that lines were left out, and what is wrong with the first. It is empty if none was. */
export function damageText([first, ...others]: Iterable<string>): string {
  if (first === undefined) return "";
  const count =
    others.length > 0 ? `${others.length + 1} damaged lines are left out. The first` : "A damaged line is left out";
  return `${count}: ${first.replace(/\.$/, "")}.`;
}

export class History {
  /** Each training metric by step. A metric that is not defined at a step has no point there. */
  readonly metrics: Map<string, Curve>;
  readonly evaluations: Map<string, Curve>;
  /** The seconds spent in steps so far, which leaves out evaluating, saving and pauses. */
  private readonly clock: Curve = { x: [0], y: [0] };
  /** The steps whose gradient was not finite. */
  private readonly overflows: number[] = [];
  /** What is wrong with each line that was left out. */
  readonly damage: string[] = [];

  constructor(run: string) {
    const curves = { metrics: new Map<string, Curve>(), eval: new Map<string, Curve>() };
    // Reading the evaluations first ensures that a run which is still training has logged every step that they name.
    let evaluated = 0;
    for (const log of ["eval", "metrics"] as const) {
      const known = this.damage.length;
      const read = [...readMetrics(run, log, (message) => this.damage.push(message))];
      const lines = inOrder(read, log === "eval" ? 0 : 1);
      const kept = new Set(lines);
      for (const { step } of read.filter((line) => !kept.has(line)))
        this.damage.push(`${join(run, log)}.jsonl has a line of step ${step} that is out of order`);
      for (const { step, ...line } of lines) {
        for (const [name, value] of Object.entries(line)) {
          if (value === null) continue;
          const curve = curves[log].get(name) ?? { x: [], y: [] };
          curve.x.push(step);
          curve.y.push(value);
          curves[log].set(name, curve);
        }
        if (log === "eval") continue;
        this.clock.y.push(this.seconds + (line.step_time ?? 0));
        this.clock.x.push(step);
        if (line.grad_norm === null) this.overflows.push(step);
      }
      if (log === "eval") evaluated = lines.at(-1)?.step ?? 0;
      else if (this.damage.length > known && evaluated > this.steps) {
        // A step that was evaluated has ended, even if its own line is damaged.
        this.clock.y.push(this.seconds);
        this.clock.x.push(evaluated);
      }
    }
    [this.metrics, this.evaluations] = [curves.metrics, curves.eval];
  }

  get steps(): number {
    return must(this.clock.x.at(-1));
  }

  get seconds(): number {
    return must(this.clock.y.at(-1));
  }

  get rewardNames(): string[] {
    return [...this.metrics.keys()].flatMap((metric) => metric.match(/^rewards\/(.*)\/mean$/s)?.[1] ?? []);
  }

  metric(name: string): Curve {
    return this.metrics.get(name) ?? NO_CURVE;
  }

  evaluation(name: string): Curve {
    return upTo(this.evaluations.get(name) ?? NO_CURVE, this.steps);
  }

  secondsAt(step: number): number {
    return valueAt(this.clock, step);
  }

  overTime({ x, y }: Curve): Curve {
    return { x: x.map((step) => this.secondsAt(step)), y };
  }

  /** Each step's gradient norm over the mean norm: the paper's Gradient Spike Score. */
  spikeScores(steps = this.steps): Curve {
    const { x, y } = upTo(this.metric("grad_norm"), steps);
    const usual = mean(y);
    return { x, y: y.map((norm) => (usual > 0 ? norm / usual : 0)) };
  }

  /** The metrics that the paper tabulates, over the first `steps` steps. One that was not logged is NaN. */
  diagnostics(steps = this.steps) {
    const average = (name: string): number => mean(upTo(this.metric(name), steps).y);
    const spikes = this.spikeScores(steps).y.filter((score) => score > SPIKE);
    return {
      secondsPerStep: this.secondsAt(steps) / steps,
      tokensPerStep: valueAt(this.metric("num_tokens"), steps) / steps,
      gradientSpikes: spikes.length + this.overflows.filter((step) => step <= steps).length,
      noZeroRate: average("no_zero_rate"),
      inconsistencyRate: average("inconsistency_rate"),
    };
  }
}
