/** The states of an environment. Siblings get copies, and a state is closed once it has been copied or has ended. */
import { range } from "../../util/numbers.js";
import type { Environment } from "./tool.js";

/** Runs one of the task's own functions, under the time limit, and blames it by `name` for a failure. */
export type RunHook = (name: string, work: () => unknown) => Promise<unknown>;

/** A state in a box, so that equal values are still told apart. */
export interface Held {
  state: unknown;
}

function cloned(state: unknown): unknown {
  const copy = structuredClone(state);
  const kindOf = (value: unknown): unknown => (value as object | undefined)?.constructor?.name ?? "Object";
  if (kindOf(copy) !== kindOf(state)) throw new Error(`a copy of a ${kindOf(state)} has no methods, so write a fork`);
  return copy;
}

export class States implements Disposable {
  private readonly open = new Set<Held>();

  constructor(private readonly environment: Environment) {}

  private async hold(state: Promise<unknown>): Promise<Held> {
    const held = { state: await state };
    this.open.add(held);
    return held;
  }

  private async close(held: Held, run: RunHook): Promise<void> {
    if (this.open.delete(held)) await run("environment.close", () => this.environment.close?.(held.state));
  }

  start(row: unknown, run: RunHook): Promise<Held> {
    return this.hold(run("environment.start", () => this.environment.start(row)));
  }

  /** No branch keeps the original, which may be the row's own data. */
  async fork(held: Held, count: number, run: RunHook): Promise<Held[]> {
    const { environment } = this;
    const copy = (): unknown => (environment.fork ? environment.fork(held.state) : cloned(held.state));
    const copies = await Promise.all(range(count).map(() => this.hold(run("environment.fork", copy))));
    await this.close(held, run);
    return copies;
  }

  /** What rewards get. It is copied, since they may run in another thread and after the state has closed. */
  async end(held: Held, run: RunHook): Promise<unknown> {
    const { environment } = this;
    const outcome = await run("environment.outcome", async () =>
      structuredClone(environment.outcome ? await environment.outcome(held.state) : held.state),
    );
    await this.close(held, run);
    return outcome;
  }

  /** Closes what a failed or stopped run has left. That failure is the one to report. */
  [Symbol.dispose](): void {
    for (const held of this.open) void this.close(held, async (_, work) => await work()).catch(() => {});
  }
}
