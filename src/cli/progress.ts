/** Progress on standard error: a bar on a terminal, and an occasional line in a log. */
import { SingleBar } from "cli-progress";
import type { ProgressEvent } from "../util/events.js";

type Progress = Extract<ProgressEvent, { type: "progress" }>;

const LOG_INTERVAL_MS = 10_000;

/** How much work must be done before the time left is estimated. Responses finish in batches, so a few say little. */
const leastToJudgeBy = ({ label, total }: Progress): number => (label === "step" ? 1 : Math.min(128, total / 3));

function duration(seconds: number): string {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** Escapes control characters, so that text from a file or a model cannot command the terminal. */
export function printable(text: string): string {
  return text.replace(/[^\P{Cc}\n\t]/gu, (sign) => `\\x${sign.charCodeAt(0).toString(16).padStart(2, "0")}`);
}

export class ProgressPrinter implements Disposable {
  private bar?: { label: string; view: SingleBar };
  /** When each kind of work began and how far it was then. The estimate for steps thus includes their evaluations. */
  private readonly starts = new Map<string, { time: number; done: number }>();
  private lastLine = -Infinity;

  readonly print = (event: ProgressEvent): void => {
    if (event.type === "progress") this.advance(event);
    else {
      this[Symbol.dispose]();
      process.stderr.write(
        `${event.type === "warning" ? "Warning: " : ""}${printable(event.phrase?.withFlags() ?? event.message)}\n`,
      );
    }
  };

  private advance(progress: Progress): void {
    const { label, done, total, detail } = progress;
    const time = performance.now();
    const start = this.starts.get(label) ?? { time, done };
    if (done < total) this.starts.set(label, start);
    else this.starts.delete(label);
    const left = ((time - start.time) / 1000 / (done - start.done)) * (total - done);
    const isKnown = Number.isFinite(left) && done - start.done >= leastToJudgeBy(progress);
    const text = [`${label} ${done}/${total}`, detail, isKnown && `${duration(left)} left`].filter(Boolean).join(", ");
    if (process.stderr.isTTY) {
      if (this.bar?.label !== label) {
        this[Symbol.dispose]();
        const view = new SingleBar({ format: "{bar} {text}", barsize: 20, clearOnComplete: true, linewrap: true });
        view.start(total, done, { text });
        this.bar = { label, view };
      }
      this.bar.view.update(done, { text });
    } else if (done > start.done && (done === total || time - this.lastLine >= LOG_INTERVAL_MS)) {
      this.lastLine = time;
      process.stderr.write(`${text}\n`);
    }
  }

  [Symbol.dispose](): void {
    this.bar?.view.stop();
    this.bar = undefined;
  }
}
