import { Worker } from "node:worker_threads";
import { messageOf, phraseOf, UserError } from "../../util/errors.js";
import { phrase } from "../../util/phrase.js";
import { type Call, TimeUp } from "./call.js";
import type { MissingRead } from "./missing-fields.js";
import type { Reply, Request } from "./worker.js";

// The path goes through dist/, so that it holds from src/ too.
const WORKER = new URL("../../../dist/scoring/rewards/worker.js", import.meta.url);

interface Pending {
  call: Call;
  started: boolean;
  timer: NodeJS.Timeout;
  resolve(value: unknown): void;
  reject(error: Error): void;
}

/** Calls a task module's rewards in a worker thread. */
export class RewardThread implements Disposable {
  /** Shared with the worker, which keeps in it the id of the call that it is running. */
  private readonly running = new Int32Array(new SharedArrayBuffer(4));
  private readonly pending = new Map<number, Pending>();
  private readonly worker: Worker;
  private failure?: Error;
  private calls = 0;
  readonly ready: Promise<unknown>;

  constructor(
    path: string,
    private readonly seconds: number,
    private readonly onMissing: (call: Call, read: MissingRead) => void,
  ) {
    this.worker = new Worker(WORKER, { workerData: { path, running: this.running }, execArgv: [] });
    this.worker.on("message", (reply: Reply) => this.receive(reply));
    this.worker.on("error", (error) => this.fail(new Error(messageOf(error))));
    this.worker.on("exit", () => this.fail(new Error("its thread has exited")));
    this.ready = new Promise<void>((resolve, reject) => {
      this.worker.on("message", (reply: Reply) => "ready" in reply && resolve());
      this.worker.on("error", reject).on("exit", () => reject(this.failure));
    }).catch((error: unknown) => {
      throw new UserError(phrase`The task ${path} does not load in a worker thread: ${phraseOf(error)}`, {
        code: "BAD_TASK",
      });
    });
  }

  call(call: Call): Promise<unknown> {
    if (this.failure) return Promise.reject(this.failure);
    const id = ++this.calls;
    const samples = call.responses.map(({ sample, source }) => ({ ...sample, row: source.data }));
    this.worker.postMessage({ id, name: call.name, isBatch: call.isBatch, samples } satisfies Request);
    return new Promise((resolve, reject) => {
      // If another call is blocking the worker, the error names that call and not this one.
      const culprit = (): Call => this.pending.get(Atomics.load(this.running, 0))?.call ?? call;
      const expire = (): void => {
        if (this.pending.has(id)) this.fail(new TimeUp(culprit(), this.seconds));
      };
      // setImmediate lets a reply be read first if it came while the sampler blocked the main thread.
      const timer = setTimeout(() => setImmediate(expire), 1000 * this.seconds);
      this.pending.set(id, { call, started: false, timer, resolve, reject });
    });
  }

  private receive(reply: Reply): void {
    // What a reward prints goes to standard error, since standard output is for results.
    if ("printed" in reply) process.stderr.write(reply.printed);
    if (!("id" in reply)) return;
    const entry = this.pending.get(reply.id);
    if (!entry) return;
    if ("missing" in reply) {
      this.onMissing(entry.call, reply.missing);
      return;
    }
    if ("started" in reply) {
      // Time spent in the queue behind calls that do finish is not counted.
      for (const waiting of this.pending.values()) if (!waiting.started) waiting.timer.refresh();
      entry.started = true;
      return;
    }
    clearTimeout(entry.timer);
    this.pending.delete(reply.id);
    if ("error" in reply) entry.reject(new Error(reply.error));
    else entry.resolve(reply.value);
  }

  private fail(error: Error): void {
    this.failure ??= error;
    for (const { timer, reject } of this.pending.values()) {
      clearTimeout(timer);
      reject(this.failure);
    }
    this.pending.clear();
    void this.worker.terminate();
  }

  [Symbol.dispose](): void {
    this.fail(new Error("the run has ended"));
  }
}
