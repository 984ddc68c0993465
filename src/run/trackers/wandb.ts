/** Weights & Biases, through its own Python client, which python/wandb_tracker.py holds for the length of a run. */
import { type ChildProcess, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { createInterface } from "node:readline";
import type { Duplex } from "node:stream";
import { fileURLToPath } from "node:url";
import { must } from "../../util/errors.js";
import type { JsonObject } from "../../util/files.js";
import { unlessAborted } from "../../util/turns.js";
import type { Outcome, Point, RunDescription, Service } from "./tracker.js";

const SCRIPT = fileURLToPath(new URL("../../../python/wandb_tracker.py", import.meta.url));

export class Wandb implements Service {
  readonly title = "Weights & Biases";
  readonly patienceSeconds = 30;
  private readonly python = process.env.PYTHON || "python3";
  /** Chosen once, so that a second try does not make a second run. */
  private readonly newId = randomBytes(8).toString("hex");
  private client?: { child: ChildProcess; channel: Duplex; replies: AsyncIterator<string> };

  constructor(private readonly run: RunDescription) {}

  async connect(known: string | undefined, signal: AbortSignal): Promise<{ id: string; url?: string }> {
    this.disconnect();
    // In a process group of its own, it outlives a terminal's Ctrl-C for long enough to close the run.
    const child = spawn(this.python, [SCRIPT], { stdio: ["ignore", "ignore", "ignore", "pipe"], detached: true });
    const channel = child.on("error", () => {}).stdio[3] as Duplex;
    channel.on("error", () => {});
    this.client = { child, channel, replies: createInterface({ input: channel })[Symbol.asyncIterator]() };
    const id = known ?? this.newId;
    const { url } = await this.ask({ connect: { id, ...this.run } }, signal);
    return { id, url: typeof url === "string" ? url : undefined };
  }

  async send(points: readonly Point[], signal: AbortSignal): Promise<void> {
    await this.ask({ points }, signal);
  }

  async finish(outcome: Outcome, signal: AbortSignal): Promise<void> {
    await this.ask({ outcome }, signal);
  }

  disconnect(): void {
    this.client?.channel.destroy();
    this.client?.child.kill("SIGKILL");
    this.client = undefined;
  }

  private async ask(request: JsonObject, signal: AbortSignal): Promise<JsonObject> {
    const { channel, replies } = must(this.client);
    channel.write(`${JSON.stringify(request)}\n`, () => {});
    const reply = await unlessAborted(
      replies.next().catch(() => undefined),
      signal,
    );
    if (!reply || reply.done)
      throw new Error(`"${this.python}" has ended or does not run; set PYTHON to a Python that has wandb`);
    const { error, ...answer } = JSON.parse(reply.value);
    if (error) throw new Error(error);
    return answer;
  }
}
