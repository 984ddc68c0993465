/** Runs python/sandboxed.py in bubblewrap: no network, no files but /usr, and limits on time, memory and output. */
import { type ChildProcess, spawn } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { availableParallelism, tmpdir } from "node:os";
import type { Readable, Writable } from "node:stream";
import pLimit from "p-limit";
import { requireLinux } from "../../engine/runtime/platform.js";
import { must, phraseOf, UserError } from "../../util/errors.js";
import { option, phrase } from "../../util/phrase.js";

const PYTHON = "/usr/bin/python3";
/** The time limit of one run of a program. */
const SECONDS = 6;
/** The time limit of all of a program's runs or calls together. */
export const TOTAL_SECONDS = 60;
/** A sandbox that has not started after this long is broken. */
const STARTUP_SECONDS = 30;
const OUTPUT_BYTES = 16e6;
const LIMITS = { AS: 2 ** 30, CPU: 2 * SECONDS, FSIZE: 64e6, NOFILE: 64, CORE: 0 };
/** The limit on processes and threads. Programs often run deep recursion in an extra thread. */
const PROCESSES = 8;
/** The user that programs run as in place of root, whom the limit on processes does not bind. */
const NOBODY = 65534;

// Only system folders are bound, since Unix sockets would stay reachable through a read-only bind of /.
const BWRAP_FLAGS = [
  ...["--unshare-all", "--unshare-user", "--die-with-parent", "--new-session", "--clearenv"],
  ...["/usr", "/lib", "/lib64", "/bin"].flatMap((folder) => ["--ro-bind-try", folder, folder]),
  ...["--dev", "/dev", "--remount-ro", "/dev", "--size", "16000000", "--tmpfs", "/tmp", "--remount-ro", "/"],
  ...["--chdir", "/tmp"],
];

/** What python/sandboxed.py is asked to do. It describes the modes. */
type Request = { mode: "parse" | "script" | "serve" | "check" } & Record<string, unknown>;

interface RunResult {
  /** Whether the process exited with 0, within its limits. */
  ok: boolean;
  /** Whether it was stopped at its limit on time or output. */
  wasStopped: boolean;
  output: string;
  errors: string;
  seconds: number;
}

interface Running {
  child: ChildProcess;
  /** Resolves once the sandbox is set up, and so just before a program's first line. */
  started: Promise<void>;
  /** Rejects if the sandbox itself fails, since that says nothing about the program. */
  result: Promise<RunResult>;
  /** Starts the limits on time and output afresh, within TOTAL_SECONDS. */
  renew(): void;
}

const lastLine = (text: string): string => text.trim().split("\n").at(-1)?.slice(0, 300) ?? "";

const slots = pLimit(availableParallelism());
let harness: string | undefined;

export class Sandbox {
  /** Unless `isIsolated`, programs run as the user without bubblewrap, and only the limits hold. */
  constructor(private readonly isIsolated: boolean) {}

  /** Throws, saying what to install, unless programs can be run. */
  async verify(): Promise<void> {
    requireLinux("The code task's sandbox");
    if (!existsSync(PYTHON)) throw new UserError(`The code task needs ${PYTHON} (apt install python3).`);
    await this.run({ mode: "parse", candidates: [""] }).catch((error: unknown) => {
      if (!this.isIsolated) throw error;
      throw new UserError(
        phrase`The code task runs programs in bubblewrap, which does not work here (${phraseOf(error)}). Install it (apt
          install bubblewrap) and allow user namespaces, or pass ${option("unsafeNoSandbox", true)} to run the model's
          programs with your own rights.`,
      );
    });
  }

  run(request: Request): Promise<RunResult> {
    return slots(() => {
      const { child, result } = this.start(request);
      child.stdin?.end();
      return result;
    });
  }

  /**
   * Runs a program and its checker, each in a sandbox of its own, with the output of each as the other's input. Returns
   * whether both succeed. With `limitEachCall`, the limits start afresh whenever the checker writes. The program cannot
   * renew them.
   */
  converse(programRequest: Request, checkerRequest: Request, limitEachCall: boolean): Promise<boolean> {
    return slots(async () => {
      const limits = limitEachCall ? { ...LIMITS, CPU: TOTAL_SECONDS } : LIMITS;
      const [program, checker] = [this.start(programRequest, limits), this.start(checkerRequest, limits)];
      const renew = (): void => {
        program.renew();
        checker.renew();
      };
      // Neither is charged for the time that it waits for the other's sandbox to start.
      void Promise.all([program.started, checker.started]).then(renew);
      let hasCalled = false;
      checker.child.stdout?.on("data", () => {
        hasCalled = true;
        if (limitEachCall) renew();
      });
      program.child.stdout?.pipe(must(checker.child.stdin));
      checker.child.stdout?.pipe(must(program.child.stdin));
      const [ofProgram, ofChecker] = await Promise.all([program.result, checker.result]);
      if (!ofChecker.ok && !ofChecker.wasStopped && !hasCalled)
        throw new Error(
          `its tests fail before they call the program, so none could pass: ${lastLine(ofChecker.errors)}`,
        );
      return ofProgram.ok && ofChecker.ok;
    });
  }

  private spawnPython(): ChildProcess {
    harness ??= readFileSync(new URL("../../../python/sandboxed.py", import.meta.url), "utf8");
    const python = [PYTHON, "-I", "-X", "utf8", "-c", harness];
    const [command, ...args] = this.isIsolated ? ["bwrap", ...BWRAP_FLAGS, ...python] : python;
    return spawn(must(command), args, {
      stdio: ["pipe", "pipe", "pipe", "pipe", "pipe"],
      env: { PATH: process.env.PATH },
      cwd: this.isIsolated ? "/" : tmpdir(),
      detached: true,
      ...(this.isIsolated && process.getuid?.() === 0 && { uid: NOBODY, gid: NOBODY }),
    });
  }

  private start(request: Request, resources = LIMITS): Running {
    const child = this.spawnPython();
    // A process that cannot be spawned for want of descriptors has no streams at all.
    const stdio = child.stdio ?? [];
    const streams = { output: [] as Buffer[], errors: [] as Buffer[] };
    let [bytes, wasStopped] = [0, false];
    const killGroup = (): void => {
      try {
        if (child.pid) process.kill(-child.pid, "SIGKILL");
      } catch {
        // It has ended already.
      }
    };
    const stop = (): void => {
      wasStopped = true;
      killGroup();
      for (const stream of stdio) stream?.destroy();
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
    for (const stream of stdio) stream?.on("error", () => {});
    // Outside a user namespace, the limit on processes would count all of the user's.
    const limits = this.isIsolated ? { ...resources, NPROC: PROCESSES } : resources;
    (stdio[3] as Writable | undefined)?.end(JSON.stringify({ ...request, limits }));

    // The wait is counted in ticks, so that a stretch in which the sampler blocks this thread counts as one second.
    let [ticks, startedAt]: [number, number?] = [0];
    let timer = setInterval(() => ++ticks >= STARTUP_SECONDS && stop(), 1000);
    const started = new Promise<void>((resolve) => {
      (stdio[4] as Readable | undefined)?.once("data", () => {
        clearInterval(timer);
        [startedAt, timer] = [performance.now(), setTimeout(stop, 1000 * SECONDS)];
        resolve();
      });
    });
    const seconds = (): number => (performance.now() - must(startedAt)) / 1000;

    const result = new Promise<RunResult>((resolve, reject) => {
      child.on("error", (error) => streams.errors.push(Buffer.from(error.message)));
      child.on("exit", killGroup);
      child.on("close", (status, signal) => {
        clearTimeout(timer);
        const [output, errors] = [Buffer.concat(streams.output).toString(), Buffer.concat(streams.errors).toString()];
        if (startedAt === undefined) {
          const why = wasStopped
            ? `no answer in ${STARTUP_SECONDS} s`
            : lastLine(errors) || signal || `status ${status}`;
          reject(new UserError(`the sandbox did not start: ${why}`));
        } else if (this.isIsolated && signal && !wasStopped) {
          // A program's own signal becomes bubblewrap's exit status, and no program can reach bubblewrap itself.
          reject(new UserError(`the sandbox was ended from outside, by ${signal}`));
        } else resolve({ ok: status === 0 && !wasStopped, wasStopped, output, errors, seconds: seconds() });
      });
    });
    const renew = (): void => {
      if (wasStopped || child.exitCode !== null || startedAt === undefined) return;
      if (seconds() > TOTAL_SECONDS - SECONDS) return;
      timer.refresh();
      // The last chunk of errors is kept, since it may say why the process is ending.
      bytes = streams.output.length = 0;
      streams.errors.splice(0, streams.errors.length - 1);
    };
    return { child, started, result, renew };
  }
}
