/** The calls of rewards that take one sample. Each starts once, as soon as its response is whole. */
import type { Call, Response, TaskRow } from "./call.js";

export type Values = (number | null)[];

interface Started {
  values: Promise<Values>;
  /** Set if a built-in reward may have run out of time only because the sampler kept the machine busy. */
  isInDoubt?: boolean;
}

/** A call that takes less than this cannot have reached any time limit inside a built-in reward. */
const SURELY_IN_TIME_MS = 1000;

function isPure({ task, origin }: TaskRow["task"], name: string): boolean {
  return origin === "built-in" || task.pure === true || (Array.isArray(task.pure) && task.pure.includes(name));
}

export class SingleCalls {
  /** The calls of each response. Those of pure rewards are kept by row instead, so that equal siblings share them. */
  private readonly started = new WeakMap<Response | TaskRow, Map<string, Started>>();

  /** `start` runs a call when a slot is free, and says how long it then took. */
  constructor(private readonly start: (call: Call) => Promise<{ values: Values; milliseconds: number }>) {}

  /** Returns the response's call, and starts it if need be. `isEarly` is set while the sampler runs. */
  private find(name: string, response: Response, isEarly: boolean): Started {
    const { source, sample } = response;
    // Equal turns may still leave an environment in different states, or give a program different results.
    const isShared = isPure(source.task, name) && !("state" in sample || "result" in sample);
    const written = [name, sample.completion, sample.thought, response.turns];
    const [holder, key] = isShared ? [source, JSON.stringify(written)] : [response, name];
    const known = this.started.get(holder) ?? new Map<string, Started>();
    this.started.set(holder, known);
    const found = known.get(key);
    if (found) return found;
    const started: Started = {
      values: this.start({ name, isBatch: false, responses: [response] }).then(({ values, milliseconds }) => {
        const isTimed = isEarly && source.task.origin === "built-in";
        started.isInDoubt = isTimed && milliseconds > SURELY_IN_TIME_MS && (values[0] ?? 0) < 1;
        return values;
      }),
    };
    known.set(key, started);
    return started;
  }

  begin(name: string, response: Response): void {
    // A failure is reported when the value is asked for.
    this.find(name, response, true).values.catch(() => {});
  }

  /** Built-in rewards fail an answer that takes too long, so one in doubt is tried again now that sampling is over. */
  async valuesOf(name: string, response: Response): Promise<Values> {
    const started = this.find(name, response, false);
    await started.values;
    if (started.isInDoubt) {
      const responses = [{ ...response, sample: { ...response.sample } }];
      started.values = this.start({ name, isBatch: false, responses }).then(({ values }) => values);
      started.isInDoubt = false;
    }
    return started.values;
  }
}
