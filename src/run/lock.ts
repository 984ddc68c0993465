/**
 * Lets only one process write in a run's folder.
 *
 * The lock of choice is flock(2), which the kernel drops when its process ends, however that happens. Some file systems
 * and containers lack it. So each writer also makes a claim, an empty file that names its process, and then looks for
 * the claims of others. Of two writers that start together, at least one sees the other's claim and gives up.
 */
import { spawnSync } from "node:child_process";
import { hash, randomUUID } from "node:crypto";
import { closeSync, existsSync, openSync, readdirSync, readlinkSync, rmSync, writeFileSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { lockingOpenFlags } from "../engine/runtime/platform.js";
import { blame, UserError } from "../util/errors.js";
import { option, phrase } from "../util/phrase.js";
import { LOCK_FILE } from "./format.js";

/** A claim's name is .lock.KIND.MACHINE.PID.RANDOM, where KIND says whether its process holds flock as well. */
const CLAIM = /^\.lock\.(flock|plain)\.(\w+)\.(\d+)\.[\w-]+$/;

/** Tells apart the places where a process id has one meaning: a host, and on Linux a container on it. */
function machineId(): string {
  const namespace = "/proc/self/ns/pid";
  return hash("sha256", hostname() + (existsSync(namespace) ? readlinkSync(namespace) : "")).slice(0, 12);
}

function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code !== "ESRCH";
  }
}

/** Whether a process has claimed the folder. That process may have been killed since. */
export const mayBeTraining = (folder: string): boolean => readdirSync(folder).some((name) => CLAIM.test(name));

function inUse(folder: string, claim?: string): UserError {
  const ifEnded = claim ? ` If that process has ended, remove ${join(folder, claim)}.` : "";
  return new UserError(
    phrase`Another process is running in ${folder}. Stop it, or choose another ${option("out")}.${ifEnded}`,
    { code: "OUT_EXISTS" },
  );
}

export class RunLock implements Disposable {
  private file?: number;
  private claim?: string;

  take(folder: string): void {
    const hasFlock = this.flock(folder);
    const machine = machineId();
    const own = [LOCK_FILE, hasFlock ? "flock" : "plain", machine, process.pid, randomUUID()].join(".");
    this.claim = join(folder, own);
    blame(`Cannot write to ${folder}`, () => writeFileSync(join(folder, own), ""));
    for (const name of readdirSync(folder)) {
      const [, kind, itsMachine, pid] = name.match(CLAIM) ?? [];
      if (!kind || name === own) continue;
      const hasEnded = (hasFlock && kind === "flock") || (itsMachine === machine && !isRunning(Number(pid)));
      if (!hasEnded) throw inUse(folder, name);
      rmSync(join(folder, name), { force: true });
    }
  }

  /** Takes the kernel's lock, and returns false if this system or file system has none. */
  private flock(folder: string): boolean {
    const [path, flags] = [join(folder, LOCK_FILE), lockingOpenFlags()];
    if (flags) {
      try {
        this.file = openSync(path, flags);
        return true;
      } catch (error) {
        if ((error as NodeJS.ErrnoException).code === "EAGAIN") throw inUse(folder);
        return false;
      }
    }
    this.file = blame(`Cannot write to ${folder}`, () => openSync(path, "a"));
    // Node has no flock(2). The lock belongs to the open file, so it outlasts the program that takes it for us.
    const { status, stderr } = spawnSync("flock", ["-n", "3"], {
      stdio: ["ignore", "ignore", "pipe", this.file],
      encoding: "utf8",
    });
    if (status === 1 && !stderr) throw inUse(folder);
    return status === 0;
  }

  [Symbol.dispose](): void {
    if (this.claim && existsSync(this.claim)) rmSync(this.claim);
    if (this.file !== undefined) closeSync(this.file);
    [this.file, this.claim] = [undefined, undefined];
  }
}
