/** A script of the package's python/ folder, which answers requests. Both are lines of JSON on its descriptor 3. */
import { type ChildProcess, spawn } from "node:child_process";
import { createInterface } from "node:readline";
import type { Duplex } from "node:stream";
import { fileURLToPath } from "node:url";
import type { JsonObject } from "./files.js";

interface Reply {
  /** The request's id. Requests may overlap, so their replies come in any order. */
  id: number;
  value?: unknown;
  error?: string;
}

interface ScriptOptions {
  /** What the interpreter must have installed, for the message when it does not run. */
  needs: string;
  /** Sends what the script prints to standard error. Otherwise that is dropped. */
  showsOutput?: boolean;
}

export class PythonScript implements Disposable {
  /** Why the process has ended. Undefined while it runs. */
  failure: string | undefined;
  private readonly child: ChildProcess;
  private readonly channel: Duplex;
  private readonly pending = new Map<number, (reply: Omit<Reply, "id">) => void>();
  private requests = 0;

  constructor(name: string, { needs, showsOutput }: ScriptOptions) {
    const python = process.env.PYTHON || "python3";
    const path = fileURLToPath(new URL(`../../python/${name}`, import.meta.url));
    const output = showsOutput ? 2 : "ignore";
    // In a session of its own, the script outlives a terminal's Ctrl-C, after which the trainer still needs it.
    // Nothing is sent on descriptor 4. It closes when this process ends in any way, and a script can wait for that.
    this.child = spawn(python, [path], { stdio: ["ignore", output, output, "pipe", "pipe"], detached: true });
    this.child.on("error", () => this.end(`"${python}" does not run; set PYTHON to a Python that has ${needs}`));
    this.child.stdio[4]?.on("error", () => {});
    this.channel = this.child.stdio[3] as Duplex;
    const exited = (): void => this.end("the Python process has exited");
    createInterface({ input: this.channel.on("error", exited) })
      .on("line", (line) => {
        const reply: Reply = JSON.parse(line);
        this.pending.get(reply.id)?.(reply);
        this.pending.delete(reply.id);
      })
      .on("error", exited)
      .on("close", exited);
  }

  /** Returns the reply's value. Throws if the reply is an error, or if the process ends first. */
  async ask(request: JsonObject): Promise<unknown> {
    if (this.failure) throw new Error(this.failure);
    const id = ++this.requests;
    const { value, error } = await new Promise<Omit<Reply, "id">>((settle) => {
      this.channel.write(`${JSON.stringify({ ...request, id })}\n`);
      this.pending.set(id, settle);
    });
    if (error !== undefined) throw new Error(error);
    return value;
  }

  private end(reason: string): void {
    this.failure ??= reason;
    for (const settle of this.pending.values()) settle({ error: this.failure });
    this.pending.clear();
  }

  [Symbol.dispose](): void {
    this.channel.destroy();
    this.child.stdio[4]?.destroy();
    this.child.kill("SIGKILL");
  }
}
