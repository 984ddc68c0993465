/** Runs python/sandboxed.py in bubblewrap: no network, no files but /usr, and limits on time, memory and output. */
import { type ChildProcess, spawn } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { availableParallelism, tmpdir } from "node:os";
import type { Writable } from "node:stream";
import pLimit from "p-limit";
import { requireLinux } from "../../engine/runtime/platform.js";
import { must, UserError } from "../../util/errors.js";
import { option, phrase } from "../../util/phrase.js";

const PYTHON = "/usr/bin/python3";
const SECONDS = 6;
/** For all of a program's runs or calls together. */
export const TOTAL_SECONDS = 60;
const OUTPUT_BYTES = 16e6;
const LIMITS = { AS: 2 ** 30, CPU: 2 * SECONDS, FSIZE: 64e6, NOFILE: 64, CORE: 0 };
/** Enough for the extra thread that deep recursion is often run in. */
const PROCESSES = 8;
/** The limit on processes does not bind root. */
const NOBODY = 65534;

// Never all of /: Unix sockets stay reachable through a read-only bind.
const WALLS = [
  ...["--unshare-all", "--unshare-user", "--die-with-parent", "--new-session", "--clearenv"],
  ...["/usr", "/lib", "/lib64", "/bin"].flatMap((folder) => ["--ro-bind-try", folder, folder]),
  ...["--dev", "/dev", "--remount-ro", "/dev", "--size", "16000000", "--tmpfs", "/tmp", "--remount-ro", "/"],
  ...["--chdir", "/tmp"],
];

export type Job = { mode: "parse" | "script" | "serve" | "check" } & Record<string, unknown>;

export interface Outcome {
  /** Whether it exited with 0, within its limits. */
  ok: boolean;
  output: string;
  errors: string;
  seconds: number;
}

interface Running {
  child: ChildProcess;
  outcome: Promise<Outcome>;
  /** Starts the limits on time and output afresh, within TOTAL_SECONDS. */
  renew(): void;
}

const slots = pLimit(availableParallelism());
let harness: string | undefined;

export class Sandbox {
  /** Without `walled`, programs run as the user, and only the limits hold. */
  constructor(private readonly walled: boolean) {}

  /** Throws, saying what to install, unless programs can be run. */
  async verify(): Promise<void> {
    requireLinux("The code task's sandbox");
    if (!existsSync(PYTHON)) throw new UserError(`The code task needs ${PYTHON} (apt install python3).`);
    const { ok, errors } = await this.run({ mode: "parse", candidates: [""] });
    if (ok) return;
    throw new UserError(
      phrase`The code task runs programs in bubblewrap, which does not work here
          (${errors.trim().split("\n").at(-1)}). Install it (apt install bubblewrap) and allow user namespaces, or
          pass ${option("unsafeNoSandbox", true)} to run the model's programs with your own rights.`,
    );
  }

  run(job: Job): Promise<Outcome> {
    return slots(() => {
      const { child, outcome } = this.start(job);
      child.stdin?.end();
      return outcome;
    });
  }

  /**
   * Runs a program and its checker, each in a sandbox of its own, with the output of each as the other's input.
   * With `limitEachCall`, the limits start afresh whenever the checker writes. The program cannot renew them.
   */
  converse(program: Job, checker: Job, limitEachCall: boolean): Promise<Outcome[]> {
    return slots(() => {
      const limits = limitEachCall ? { ...LIMITS, CPU: TOTAL_SECONDS } : LIMITS;
      const [a, b] = [this.start(program, limits), this.start(checker, limits)];
      if (limitEachCall) b.child.stdout?.on("data", a.renew).on("data", b.renew);
      a.child.stdout?.pipe(must(b.child.stdin));
      b.child.stdout?.pipe(must(a.child.stdin));
      return Promise.all([a.outcome, b.outcome]);
    });
  }

  private start(job: Job, resources = LIMITS): Running {
    harness ??= readFileSync(new URL("../../../python/sandboxed.py", import.meta.url), "utf8");
    const python = [PYTHON, "-I", "-X", "utf8", "-c", harness];
    const [command, ...args] = this.walled ? ["bwrap", ...WALLS, ...python] : python;
    const child = spawn(must(command), args, {
      stdio: ["pipe", "pipe", "pipe", "pipe"],
      env: { PATH: process.env.PATH },
      cwd: this.walled ? "/" : tmpdir(),
      detached: true,
      ...(this.walled && process.getuid?.() === 0 && { uid: NOBODY, gid: NOBODY }),
    });
    const streams = { output: [] as Buffer[], errors: [] as Buffer[] };
    let [bytes, stopped] = [0, false];
    const killGroup = (): void => {
      try {
        if (child.pid) process.kill(-child.pid, "SIGKILL");
      } catch {
        // It has ended already.
      }
    };
    const stop = (): void => {
      stopped = true;
      killGroup();
      for (const stream of child.stdio) stream?.destroy();
    };
    const collect =
      (into: Buffer[]) =>
      (chunk: Buffer): void => {
        bytes += chunk.length;
        if (bytes > OUTPUT_BYTES) stop();
        else into.push(chunk);
      };
    child.stdout?.on("data", collect(streams.output));
    child.stderr?.on("data", collect(streams.errors));
    // A program may exit without reading its input.
    for (const stream of child.stdio) stream?.on("error", () => {});
    // Outside a user namespace, the limit on processes would count all of the user's.
    const limits = this.walled ? { ...resources, NPROC: PROCESSES } : resources;
    (child.stdio[3] as Writable | undefined)?.end(JSON.stringify({ ...job, limits }));
    const [begun, timer] = [performance.now(), setTimeout(stop, 1000 * SECONDS)];
    const outcome = new Promise<Outcome>((resolve) => {
      child.on("error", (error) => streams.errors.push(Buffer.from(error.message)));
      child.on("exit", killGroup);
      child.on("close", (status) => {
        clearTimeout(timer);
        const text = (chunks: Buffer[]): string => Buffer.concat(chunks).toString();
        resolve({
          ok: status === 0 && !stopped,
          output: text(streams.output),
          errors: text(streams.errors),
          seconds: (performance.now() - begun) / 1000,
        });
      });
    });
    const renew = (): void => {
      if (stopped || child.exitCode !== null || performance.now() - begun > 1000 * (TOTAL_SECONDS - SECONDS)) return;
      timer.refresh();
      bytes = streams.output.length = streams.errors.length = 0;
    };
    return { child, outcome, renew };
  }
}
