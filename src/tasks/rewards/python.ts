/** Python reward functions with TRL's signature, in one process that lives as long as the run. */
import { type ChildProcess, spawn } from "node:child_process";
import { resolve } from "node:path";
import { createInterface } from "node:readline";
import type { Duplex } from "node:stream";
import { fileURLToPath } from "node:url";
import { fieldOf } from "../../data/row.js";
import { messageOf, UserError } from "../../util/errors.js";
import type { JsonObject } from "../../util/files.js";
import type { Response } from "./call.js";

const SERVER = fileURLToPath(new URL("../../../python/rewards.py", import.meta.url));
const RESERVED = [
  "prompt",
  "prompts",
  "completion",
  "completions",
  "completion_ids",
  "trainer_state",
  "log_extra",
  "log_metric",
];

export const functionName = (spec: string): string => spec.slice(spec.lastIndexOf(":") + 1);

/** The same function, named so that it is found from any working folder. */
export function locateFunction(spec: string): string {
  const source = spec.slice(0, spec.lastIndexOf(":"));
  return source.endsWith(".py") ? `${resolve(source)}:${functionName(spec)}` : spec;
}

/** As in TRL, a completion is a list of messages where the row's prompt is one, and each other column is a list. */
function argumentsFor(responses: readonly Response[]): JsonObject {
  const rows = responses.map(({ source }) => source.data);
  const names = new Set(rows.flatMap((row) => Object.getOwnPropertyNames(row)));
  const columns = [...names]
    .filter((name) => !RESERVED.includes(name))
    .map((name) => [name, rows.map((row) => row[name] ?? null)]);
  const prompts = responses.map(({ source }) => fieldOf(source.data, "prompt") ?? source.messages.at(-1)?.content);
  return {
    ...Object.fromEntries(columns),
    prompts,
    completions: responses.map(({ sample: { completion } }, i) =>
      Array.isArray(prompts[i]) ? [{ role: "assistant", content: completion }] : completion,
    ),
    completion_ids: responses.map(({ tokens }) => tokens),
  };
}

export class PythonRewards implements Disposable {
  private readonly child: ChildProcess;
  private readonly channel: Duplex;
  private readonly replies: AsyncIterator<string>;
  private failure = "the Python process has exited";

  constructor() {
    const python = process.env.PYTHON || "python3";
    // What the functions print goes to standard error, since standard output is for results.
    this.child = spawn(python, [SERVER], { stdio: ["ignore", 2, 2, "pipe"] });
    this.child.on("error", () => {
      this.failure = `"${python}" does not run; set PYTHON to the Python that has the function's packages`;
    });
    this.channel = this.child.stdio[3] as Duplex;
    this.replies = createInterface({ input: this.channel })[Symbol.asyncIterator]();
  }

  async load(spec: string): Promise<void> {
    await this.ask({ function: locateFunction(spec) }).catch((error: unknown) => {
      throw new UserError(`Cannot load the reward ${spec}: ${messageOf(error)}`);
    });
  }

  call(spec: string, responses: readonly Response[], state: JsonObject): Promise<unknown> {
    return this.ask({ function: locateFunction(spec), arguments: argumentsFor(responses), state });
  }

  private async ask(request: JsonObject): Promise<unknown> {
    this.channel.write(`${JSON.stringify(request)}\n`, () => {});
    const line = await this.replies.next().catch(() => undefined);
    if (!line || line.done) throw new Error(this.failure);
    const { value, error } = JSON.parse(line.value);
    if (error) throw new Error(error);
    return value;
  }

  [Symbol.dispose](): void {
    this.channel.on("error", () => {}).destroy();
    this.child.kill("SIGKILL");
  }
}
