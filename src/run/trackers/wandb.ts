/** Weights & Biases, through its own Python client, which python/wandb_tracker.py holds for the length of a run. */
import { randomBytes } from "node:crypto";
import { must } from "../../util/errors.js";
import { unlessAborted } from "../../util/event-loop.js";
import type { JsonObject } from "../../util/files.js";
import { PythonScript } from "../../util/python-script.js";
import type { Outcome, Point, RunDescription, Service, TrackedRun } from "./tracker.js";

export class Wandb implements Service {
  readonly title = "Weights & Biases";
  readonly patienceSeconds = 30;
  /** The client uploads in the background, and takes points even while the service is down. */
  readonly isBuffered = true;
  /** The id of a new tracked run. It is chosen once, so that a second try does not make a second run. */
  private readonly newId = randomBytes(8).toString("hex");
  private client?: PythonScript;

  constructor(private readonly run: RunDescription) {}

  async connect(known: string | undefined, signal: AbortSignal): Promise<TrackedRun> {
    this.disconnect();
    this.client = new PythonScript("wandb_tracker.py", { needs: "wandb" });
    const id = known ?? this.newId;
    const found = await this.ask({ connect: { id, ...this.run } }, signal);
    return { id, ...(found as Omit<TrackedRun, "id">) };
  }

  async send(points: readonly Point[], signal: AbortSignal): Promise<void> {
    await this.ask({ points }, signal);
  }

  async finish(outcome: Outcome, signal: AbortSignal): Promise<void> {
    await this.ask({ outcome }, signal);
  }

  disconnect(): void {
    this.client?.[Symbol.dispose]();
    this.client = undefined;
  }

  private ask(request: JsonObject, signal: AbortSignal): Promise<unknown> {
    return unlessAborted(must(this.client).ask(request), signal);
  }
}
