/** Python reward functions and tools, written as for TRL, in one process that lives as long as the run. */
import { existsSync } from "node:fs";
import { basename, resolve } from "node:path";
import type { ToolSchema } from "../../model/chat/call-formats.js";
import { blameAsync, UserError } from "../../util/errors.js";
import type { JsonObject } from "../../util/files.js";
import { PythonScript } from "../../util/python-script.js";
import type { Response } from "./call.js";
import { pythonArguments } from "./python-arguments.js";

type ToolDescription = Omit<ToolSchema["function"], "name">;

/** An entry of --reward-funcs is a function if it has a colon, and otherwise a reward model. */
export const isFunction = (spec: string): boolean => spec.includes(":");

/** The name of a function or of a reward model. As in TRL, a model goes by the last part of its id. */
export const functionName = (spec: string): string =>
  isFunction(spec) ? spec.slice(spec.lastIndexOf(":") + 1) : basename(spec);

/** Makes the path of a function, a model or a file of MCP servers absolute, so that it holds in any folder. */
export function locateFunction(spec: string): string {
  if (!isFunction(spec)) return existsSync(spec) ? resolve(spec) : spec;
  const source = spec.slice(0, spec.lastIndexOf(":"));
  return source.endsWith(".py") ? `${resolve(source)}:${functionName(spec)}` : spec;
}

export class PythonFunctions implements Disposable {
  private readonly script = new PythonScript("rewards.py", { needs: "the function's packages", showsOutput: true });

  async load(spec: string): Promise<void> {
    await blameAsync(`Cannot load the reward ${spec}`, () => this.ask("load", spec));
  }

  call(spec: string, responses: readonly Response[], state: JsonObject): Promise<unknown> {
    return this.ask("reward", spec, { arguments: pythonArguments(responses), state });
  }

  describeTool(spec: string): Promise<ToolDescription> {
    return blameAsync(`Cannot load the tool ${spec}`, () => this.ask("describe", spec) as Promise<ToolDescription>);
  }

  /** Throws a UserError if the process has ended, and a plain Error for what the tool itself raises. */
  callTool(spec: string, input: unknown): Promise<unknown> {
    return this.ask("tool", spec, { input }).catch((error: unknown) => {
      throw this.script.failure ? new UserError(`The tool ${spec} failed: ${this.script.failure}.`) : error;
    });
  }

  private ask(kind: string, spec: string, more: JsonObject = {}): Promise<unknown> {
    return this.script.ask({ kind, function: locateFunction(spec), ...more });
  }

  [Symbol.dispose](): void {
    this.script[Symbol.dispose]();
  }
}
