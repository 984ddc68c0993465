/** Python reward functions and tools, written as for TRL, in one process that lives as long as the run. */
import { type ChildProcess, spawn } from "node:child_process";
import { existsSync } from "node:fs";
import { basename, resolve } from "node:path";
import { createInterface } from "node:readline";
import type { Duplex } from "node:stream";
import { fileURLToPath } from "node:url";
import type { ToolSchema } from "../../model/chat/call-formats.js";
import { phraseOf, UserError } from "../../util/errors.js";
import type { JsonObject } from "../../util/files.js";
import { phrase } from "../../util/phrase.js";
import type { Response } from "./call.js";
import { pythonArguments } from "./python-arguments.js";

type Described = Omit<ToolSchema["function"], "name">;

const SERVER = fileURLToPath(new URL("../../../python/rewards.py", import.meta.url));

/** Any other entry of --reward-funcs is a reward model. */
export const isFunction = (spec: string): boolean => spec.includes(":");

/** As in TRL, a model goes by the last part of its id. */
export const functionName = (spec: string): string =>
  isFunction(spec) ? spec.slice(spec.lastIndexOf(":") + 1) : basename(spec);

/** The same function, model or file of MCP servers, named so that it is found from any working folder. */
export function locateFunction(spec: string): string {
  if (!isFunction(spec)) return existsSync(spec) ? resolve(spec) : spec;
  const source = spec.slice(0, spec.lastIndexOf(":"));
  return source.endsWith(".py") ? `${resolve(source)}:${functionName(spec)}` : spec;
}

export class PythonProcess implements Disposable {
  private readonly child: ChildProcess;
  private readonly channel: Duplex;
  /** Tools' calls overlap, so replies come in any order. An undefined reply says that the process has gone. */
  private readonly pending = new Map<number, (reply?: { value: unknown; error?: string }) => void>();
  private requests = 0;
  private hasEnded = false;
  private failure = "the Python process has exited";

  constructor() {
    const python = process.env.PYTHON || "python3";
    // What the functions print goes to standard error, since standard output is for results.
    // Nothing is sent on descriptor 4: the process ends when that closes, however this one ends.
    this.child = spawn(python, [SERVER], { stdio: ["ignore", 2, 2, "pipe", "pipe"] });
    this.child.on("error", () => {
      this.failure = `"${python}" does not run; set PYTHON to the Python that has the function's packages`;
      this.end();
    });
    this.channel = this.child.stdio[3] as Duplex;
    createInterface({ input: this.channel })
      .on("line", (line) => {
        const reply = JSON.parse(line);
        this.pending.get(reply.id)?.(reply);
        this.pending.delete(reply.id);
      })
      .on("error", () => this.end())
      .on("close", () => this.end());
  }

  async load(spec: string): Promise<void> {
    await this.ask("load", spec).catch((error: unknown) => {
      throw new UserError(phrase`Cannot load the reward ${spec}: ${phraseOf(error)}`);
    });
  }

  call(spec: string, responses: readonly Response[], state: JsonObject): Promise<unknown> {
    return this.ask("reward", spec, { arguments: pythonArguments(responses), state });
  }

  async describeTool(spec: string): Promise<Described> {
    const described = await this.ask("describe", spec).catch((error: unknown) => {
      throw new UserError(phrase`Cannot load the tool ${spec}: ${phraseOf(error)}`);
    });
    return described as Described;
  }

  callTool(spec: string, input: unknown): Promise<unknown> {
    return this.ask("tool", spec, { input }).catch((error: unknown) => {
      throw this.hasEnded ? new UserError(`The tool ${spec} failed: ${this.failure}.`) : error;
    });
  }

  private async ask(kind: string, spec: string, more: JsonObject = {}): Promise<unknown> {
    const id = ++this.requests;
    const reply = await new Promise<{ value: unknown; error?: string } | undefined>((settle) => {
      if (this.hasEnded) return settle(undefined);
      this.pending.set(id, settle);
      this.channel.write(`${JSON.stringify({ id, kind, function: locateFunction(spec), ...more })}\n`, () => {});
    });
    if (!reply) throw new Error(this.failure);
    if (reply.error) throw new Error(reply.error);
    return reply.value;
  }

  private end(): void {
    this.hasEnded = true;
    for (const settle of this.pending.values()) settle();
    this.pending.clear();
  }

  [Symbol.dispose](): void {
    this.channel.on("error", () => {}).destroy();
    this.child.stdio[4]?.on("error", () => {}).destroy();
    this.child.kill("SIGKILL");
  }
}
