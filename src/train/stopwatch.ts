import type { Metrics } from "../objective/diagnostics.js";

/** The seconds of one step, by phase. What no phase claims is the update's. */
export class Stopwatch {
  private readonly start = performance.now();
  private readonly phases = new Map<string, number>();

  /** Makes these phases show in the log, in this order, also on a step that skips them. */
  expect(...phases: string[]): void {
    for (const phase of phases) this.phases.set(phase, 0);
  }

  async time<T>(phase: string, work: () => Promise<T>): Promise<T> {
    const start = performance.now();
    const result = await work();
    this.phases.set(phase, (this.phases.get(phase) ?? 0) + (performance.now() - start) / 1000);
    return result;
  }

  read(): Metrics {
    const total = (performance.now() - this.start) / 1000;
    const update = [...this.phases.values()].reduce((left, seconds) => left - seconds, total);
    const phases = Array.from(this.phases, ([phase, seconds]) => [`time/${phase}`, seconds]);
    return { ...Object.fromEntries(phases), "time/update": update, step_time: total };
  }
}
