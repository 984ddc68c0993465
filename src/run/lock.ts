/** Keeps two runs out of one folder. The kernel drops the lock when its process ends, however that happens. */
import { spawnSync } from "node:child_process";
import { closeSync, openSync } from "node:fs";
import { join } from "node:path";
import { lockingOpenFlags } from "../engine/runtime/platform.js";
import { phraseOf, UserError } from "../util/errors.js";
import type { Notify } from "../util/events.js";
import { warning } from "../util/events.js";
import { option, phrase } from "../util/phrase.js";
import { LOCK_FILE } from "./format.js";

export class RunLock implements Disposable {
  private file?: number;

  take(folder: string, notify: Notify): void {
    const inUse = new UserError(
      phrase`Another process is running in ${folder}. Stop it, or choose another ${option("out")}.`,
      {
        code: "OUT_EXISTS",
      },
    );
    const locking = lockingOpenFlags();
    try {
      this.file ??= openSync(join(folder, LOCK_FILE), locking ?? "a");
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === "EAGAIN") throw inUse;
      throw new UserError(phrase`Cannot write to ${folder}: ${phraseOf(error)}`, { cause: error });
    }
    if (locking) return;
    // Node has no flock(2). The lock belongs to the open file, so it outlasts the program that takes it for us.
    const { status, stderr, error } = spawnSync("flock", ["-n", "3"], {
      stdio: ["ignore", "ignore", "pipe", this.file],
      encoding: "utf8",
    });
    if (status === 1 && !stderr) throw inUse;
    if (status !== 0) {
      notify(warning(`Cannot lock ${folder}, so start no second run in it: ${error?.message ?? stderr.trim()}`));
    }
  }

  [Symbol.dispose](): void {
    if (this.file !== undefined) closeSync(this.file);
    this.file = undefined;
  }
}
