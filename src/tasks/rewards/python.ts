/** Python reward functions with TRL's signature, in one process that lives as long as the run. */
import { type ChildProcess, spawn } from "node:child_process";
import { resolve } from "node:path";
import { createInterface } from "node:readline";
import type { Duplex } from "node:stream";
import { fileURLToPath } from "node:url";
import { messageOf, UserError } from "../../util/errors.js";
import type { JsonObject } from "../../util/files.js";
import type { Response } from "./call.js";
import { pythonArguments } from "./python-arguments.js";

const SERVER = fileURLToPath(new URL("../../../python/rewards.py", import.meta.url));

export const functionName = (spec: string): string => spec.slice(spec.lastIndexOf(":") + 1);

/** The same function, named so that it is found from any working folder. */
export function locateFunction(spec: string): string {
  const source = spec.slice(0, spec.lastIndexOf(":"));
  return source.endsWith(".py") ? `${resolve(source)}:${functionName(spec)}` : spec;
}

export class PythonRewards implements Disposable {
  private readonly child: ChildProcess;
  private readonly channel: Duplex;
  private readonly replies: AsyncIterator<string>;
  private failure = "the Python process has exited";

  constructor() {
    const python = process.env.PYTHON || "python3";
    // What the functions print goes to standard error, since standard output is for results.
    // Nothing is sent on descriptor 4: the process ends when that closes, however this one ends.
    this.child = spawn(python, [SERVER], { stdio: ["ignore", 2, 2, "pipe", "pipe"] });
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
    return this.ask({ function: locateFunction(spec), arguments: pythonArguments(responses), state });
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
    this.child.stdio[4]?.on("error", () => {}).destroy();
    this.child.kill("SIGKILL");
  }
}
