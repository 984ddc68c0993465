/** The states of an environment. Siblings get copies, and a state is closed once it has been copied or has ended. */
import { range } from "../../util/numbers.js";
import type { Environment } from "./tool.js";

/** Runs one of the task's own functions, under the time limit, and blames it by `name` for a failure. */
export type RunHook = (name: string, work: () => unknown) => Promise<unknown>;

/** Wraps one branch's state, so that two branches whose states are equal values can be told apart. */
export interface StateHandle {
  state: unknown;
}

function cloned(state: unknown): unknown {
  const copy = structuredClone(state);
  const kindOf = (value: unknown): unknown => (value as object | undefined)?.constructor?.name ?? "Object";
  if (kindOf(copy) !== kindOf(state)) throw new Error(`a copy of a ${kindOf(state)} has no methods, so write a fork`);
  return copy;
}

export class States implements Disposable {
  private readonly open = new Set<StateHandle>();

  constructor(private readonly environment: Environment) {}

  private async hold(state: Promise<unknown>): Promise<StateHandle> {
    const handle = { state: await state };
    this.open.add(handle);
    return handle;
  }

  private async close(handle: StateHandle, run: RunHook): Promise<void> {
    if (this.open.delete(handle)) await run("environment.close", () => this.environment.close?.(handle.state));
  }

  start(row: unknown, run: RunHook): Promise<StateHandle> {
    return this.hold(run("environment.start", () => this.environment.start(row)));
  }

  /** Makes `count` copies of a state, and closes the original. No branch keeps that, since it may be the row's own data. */
  async fork(handle: StateHandle, count: number, run: RunHook): Promise<StateHandle[]> {
    const { environment } = this;
    const copy = (): unknown => (environment.fork ? environment.fork(handle.state) : cloned(handle.state));
    const copies = await Promise.all(range(count).map(() => this.hold(run("environment.fork", copy))));
    await this.close(handle, run);
    return copies;
  }

  /** Closes a state, and gives its outcome. That is a copy, since rewards may read it later and in another thread. */
  async end(handle: StateHandle, run: RunHook): Promise<unknown> {
    const { environment } = this;
    const outcome = await run("environment.outcome", async () =>
      structuredClone(environment.outcome ? await environment.outcome(handle.state) : handle.state),
    );
    await this.close(handle, run);
    return outcome;
  }

  /** Closes the states that a failed or stopped run has left. Errors are ignored, so as not to hide why the run ended. */
  [Symbol.dispose](): void {
    for (const handle of this.open) void this.close(handle, async (_, work) => await work()).catch(() => {});
  }
}
