/** Feeds a tracking service in the background. The logs are the queue, so what a service misses it gets later. */
import { existsSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { must, phraseOf } from "../../util/errors.js";
import type { Notify } from "../../util/events.js";
import { note, warning } from "../../util/events.js";
import { readJson, writeJson } from "../../util/files.js";
import { option, phrase } from "../../util/phrase.js";
import { TRACKERS_FILE } from "../format.js";
import { readFigures } from "../logs.js";
import type { FigureLine, Outcome, Point, Service, Tracker } from "./tracker.js";

const RETRY_MS = 30_000;
const POINTS_PER_CALL = 20;

/** The tracked run, and the last step of each log that it has. */
const link = z.object({ id: z.string(), sent: z.object({ train: z.int(), eval: z.int() }) });
const links = z.record(z.string(), link);

function pointOf(log: Point["log"], { step, ...figures }: FigureLine): Point {
  const defined = Object.entries(figures).filter((entry): entry is [string, number] => Number.isFinite(entry[1]));
  return { log, step: must(step), values: Object.fromEntries(defined.map(([name, x]) => [`${log}/${name}`, x])) };
}

export class ServiceTracker implements Tracker {
  private link: z.output<typeof link> | undefined;
  /** Undefined while there is no connection. */
  private queue: Point[] | undefined;
  private work: Promise<void> = Promise.resolve();
  private retryAt = 0;
  private hasWarned = false;
  private readonly giveUp = new AbortController();
  private deadline?: NodeJS.Timeout;

  constructor(
    private readonly key: string,
    private readonly service: Service,
    private readonly run: string,
    private readonly notify: Notify,
  ) {
    this.link = this.stored()[key];
  }

  add(log: Point["log"], line: FigureLine): void {
    this.queue?.push(pointOf(log, line));
    this.work = this.work.then(() => this.flushIfDue());
    // Only a hook that throws can fail it, and that hook also fails the run.
    this.work = this.work.catch(() => {});
  }

  async close(outcome: Outcome): Promise<void> {
    const { service, giveUp } = this;
    const seconds = service.patienceSeconds;
    this.deadline = setTimeout(() => giveUp.abort(new Error(`no answer in ${seconds} s`)), seconds * 1000);
    try {
      await this.work;
      await this.flush();
      await service.finish(outcome, giveUp.signal);
    } catch (error) {
      const message = phrase`${service.title} may lack figures of this run: ${phraseOf(error)}. Pass ${option("resume", true)}
          to send them.`;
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
      [this.queue, this.retryAt] = [undefined, performance.now() + RETRY_MS];
      if (this.hasWarned || this.deadline) return;
      this.hasWarned = true;
      const message = phrase`Cannot send to ${this.service.title}: ${phraseOf(error)}. Training goes on, and it is tried again.`;
      this.notify(warning(message));
    }
  }

  private async flush(): Promise<void> {
    const { signal } = this.giveUp;
    signal.throwIfAborted();
    if (!this.queue) await this.connect();
    const [queue, { sent }] = [must(this.queue), must(this.link)];
    while (queue.length > 0) {
      // A resumed run may take steps again that the service already has.
      const points = queue.splice(0, POINTS_PER_CALL).filter(({ log, step }) => step > sent[log]);
      if (points.length === 0) continue;
      await this.service.send(points, signal);
      for (const { log, step } of points) sent[log] = step;
      this.store();
    }
  }

  private async connect(): Promise<void> {
    const { id, url } = await this.service.connect(this.link?.id, this.giveUp.signal);
    if (id !== this.link?.id) this.link = { id, sent: { train: -1, eval: -1 } };
    this.store();
    this.queue = [
      ...Array.from(readFigures(this.run, "metrics"), (line) => pointOf("train", line)),
      ...Array.from(readFigures(this.run, "eval"), (line) => pointOf("eval", line)),
    ].sort((a, b) => a.step - b.step);
    this.notify(note(`Tracking in ${this.service.title}: ${url ?? `run ${id}`}`));
  }

  private stored(): z.output<typeof links> {
    const path = join(this.run, TRACKERS_FILE);
    return existsSync(path) ? readJson(path, links) : {};
  }

  /** Called after each answer, which also earns the service more time. */
  private store(): void {
    this.deadline?.refresh();
    writeJson(join(this.run, TRACKERS_FILE), { ...this.stored(), [this.key]: this.link });
  }
}
