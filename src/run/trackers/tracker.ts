/** The contract of a tracker, and the tracker that feeds a service such as MLflow in the background. */
import { existsSync } from "node:fs";
import { join } from "node:path";
import pRetry from "p-retry";
import { z } from "zod";
import { must, phraseOf } from "../../util/errors.js";
import type { Notify } from "../../util/events.js";
import { note, warning } from "../../util/events.js";
import { readJson, writeJson } from "../../util/files.js";
import { option, phrase } from "../../util/phrase.js";
import { TRACKERS_FILE } from "../format.js";
import { readMetrics } from "../logs.js";

export type Outcome = "finished" | "failed" | "stopped";

/** A line of metrics.jsonl or of eval.jsonl. */
export type MetricsLine = Readonly<Record<string, number | null>>;

/** Gets a run's metrics as they are logged. A tracker never holds a step up, and its failures are warnings. */
export interface Tracker {
  /** Called once the line is in its log. */
  add(log: Point["log"], line: MetricsLine): void;
  close(outcome: Outcome): Promise<void>;
}

/** The metrics of one line that are defined, each named as `train/NAME` or `eval/NAME`. */
export interface Point {
  log: "train" | "eval";
  step: number;
  values: Record<string, number>;
}

export function pointOf(log: Point["log"], { step, ...metrics }: MetricsLine): Point {
  const defined = Object.entries(metrics).filter((entry): entry is [string, number] => Number.isFinite(entry[1]));
  return { log, step: must(step), values: Object.fromEntries(defined.map(([name, x]) => [`${log}/${name}`, x])) };
}

/** All the points of a run's logs, by step. A step's training comes before its evaluation. */
export function loggedPoints(run: string): Point[] {
  return [
    ...Array.from(readMetrics(run, "metrics"), (line) => pointOf("train", line)),
    ...Array.from(readMetrics(run, "eval"), (line) => pointOf("eval", line)),
  ].sort((a, b) => a.step - b.step);
}

/** What a service is told about a run when it creates it. */
export interface RunDescription {
  folder: string;
  name: string;
  settings: Record<string, unknown>;
}

export interface TrackedRun {
  id: string;
  url?: string;
  /** The last step of each log that the service says it has. It overrules what trackers.json says. */
  arrived?: Record<Point["log"], number>;
}

/** A tracking service. Its calls come one at a time, and may fail. After a failure, `connect` comes first again. */
export interface Service {
  readonly title: string;
  /** How long the end of a run waits for any one call. */
  readonly patienceSeconds: number;
  /** Set if `send` only queues its points, so that none is known to have arrived until `finish` returns. */
  readonly isBuffered?: boolean;
  /** Goes on with the tracked run `id` if the service still has it, and otherwise creates a run. */
  connect(id: string | undefined, signal: AbortSignal): Promise<TrackedRun>;
  /** Called after each `connect` until the tracked run has a point, so that settings are never left out. */
  sendSettings?(signal: AbortSignal): Promise<void>;
  send(points: readonly Point[], signal: AbortSignal): Promise<void>;
  finish(outcome: Outcome, signal: AbortSignal): Promise<void>;
  disconnect?(): void;
}

const RETRY_MS = 30_000;
/** The end of a run tries again after 0.25, 0.5, 1, 2 and 4 seconds. */
const CLOSING_RETRIES = { retries: 5, minTimeout: 250 };
const POINTS_PER_CALL = 20;

/** A service's entry in trackers.json: the tracked run, and the last step of each log that has been sent. */
const link = z.object({ id: z.string(), sent: z.object({ train: z.int(), eval: z.int() }) });
const links = z.record(z.string(), link);
type Link = z.output<typeof link>;

/** The run's logs are the queue, so whatever a service misses it gets later. */
export class ServiceTracker implements Tracker {
  private link: Link | undefined;
  /** The points that are still to send, and the last steps that this connection has taken. Undefined after a failure. */
  private connection: { queue: Point[]; taken: Link["sent"] } | undefined;
  private hasConnected = false;
  private work: Promise<void> = Promise.resolve();
  private retryAt = 0;
  private hasWarned = false;
  private readonly giveUp = new AbortController();
  /** Set once the run is closing. Each answer of the service starts it afresh. */
  private deadline?: NodeJS.Timeout;

  constructor(
    private readonly key: string,
    private readonly service: Service,
    private readonly run: string,
    private readonly notify: Notify,
  ) {
    this.link = this.stored()[key];
  }

  add(log: Point["log"], line: MetricsLine): void {
    this.connection?.queue.push(pointOf(log, line));
    this.work = this.work.then(() => this.flushIfDue());
    // The work fails only if a hook of the user's throws, and that error fails the run in its own way.
    this.work = this.work.catch(() => {});
  }

  async close(outcome: Outcome): Promise<void> {
    const { service, giveUp } = this;
    const seconds = service.patienceSeconds;
    this.deadline = setTimeout(() => giveUp.abort(new Error(`no answer in ${seconds} s`)), seconds * 1000);
    try {
      await this.work;
      // A service that has not answered once is probably not set up, and is not worth the wait.
      const shouldRetry = (): boolean => this.hasConnected && !giveUp.signal.aborted;
      await pRetry(() => this.finish(outcome), { ...CLOSING_RETRIES, shouldRetry });
    } catch (error) {
      const message = phrase`${service.title} may lack figures of this run: ${phraseOf(error)}. Pass
        ${option("resume", true)} to send them.`;
      this.notify(warning(message));
    } finally {
      clearTimeout(this.deadline);
      service.disconnect?.();
    }
  }

  private async flushIfDue(): Promise<void> {
    if (this.deadline || performance.now() < this.retryAt) return;
    try {
      await this.flush();
      this.hasWarned = false;
    } catch (error) {
      [this.connection, this.retryAt] = [undefined, performance.now() + RETRY_MS];
      if (this.hasWarned || this.deadline) return;
      this.hasWarned = true;
      const message = phrase`Cannot send to ${this.service.title}: ${phraseOf(error)}. Training goes on, and it is tried again.`;
      this.notify(warning(message));
    }
  }

  private async flush(): Promise<void> {
    const { signal } = this.giveUp;
    signal.throwIfAborted();
    if (!this.connection) await this.connect();
    const { queue, taken } = must(this.connection);
    while (queue.length > 0) {
      // A resumed run may take steps again that the service already has.
      const points = queue.splice(0, POINTS_PER_CALL).filter(({ log, step }) => step > taken[log]);
      if (points.length === 0) continue;
      await this.service.send(points, signal);
      this.deadline?.refresh();
      for (const { log, step } of points) taken[log] = step;
      if (!this.service.isBuffered) this.store({ ...must(this.link), sent: { ...taken } });
    }
  }

  private async finish(outcome: Outcome): Promise<void> {
    try {
      await this.flush();
      await this.service.finish(outcome, this.giveUp.signal);
      this.store({ ...must(this.link), sent: must(this.connection).taken });
    } finally {
      this.connection = undefined;
    }
  }

  private async connect(): Promise<void> {
    const { service, giveUp } = this;
    const { id, url, arrived } = await service.connect(this.link?.id, giveUp.signal);
    const isNew = id !== this.link?.id;
    if (isNew || !this.hasConnected) this.notify(note(`Tracking in ${service.title}: ${url ?? `run ${id}`}`));
    this.hasConnected = true;
    this.deadline?.refresh();
    if (isNew || arrived) this.store({ id, sent: arrived ?? { train: -1, eval: -1 } });
    const { sent } = must(this.link);
    if (sent.train < 0 && sent.eval < 0) await service.sendSettings?.(giveUp.signal);
    this.connection = { queue: loggedPoints(this.run), taken: { ...sent } };
  }

  private stored(): z.output<typeof links> {
    const path = join(this.run, TRACKERS_FILE);
    return existsSync(path) ? readJson(path, links) : {};
  }

  private store(entry: Link): void {
    this.link = entry;
    writeJson(join(this.run, TRACKERS_FILE), { ...this.stored(), [this.key]: entry });
  }
}
