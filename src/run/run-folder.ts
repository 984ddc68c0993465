/** A run folder's config and logs. */
import {
  appendFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  truncateSync,
} from "node:fs";
import { join } from "node:path";
import { blame, UserError } from "../util/errors.js";
import { jsonObject, readJson, validate, writeJson } from "../util/files.js";
import { isFolder } from "../util/folders.js";
import {
  BEST_FILE,
  type BestCheckpoint,
  bestCheckpoint,
  CONFIG_FILE,
  type EvalLine,
  evalLine,
  LOCK_FILE,
  LOGS,
  type Log,
  type RunConfig,
  runConfig,
} from "./format.js";

export class RunFolder {
  constructor(readonly path: string) {}

  /** Undefined if this is no run folder. A model folder has a config.json too, but no format version. */
  config(): RunConfig | undefined {
    const path = join(this.path, CONFIG_FILE);
    const stored = existsSync(path) ? readJson(path, jsonObject) : {};
    return "formatVersion" in stored ? validate(runConfig, stored, path) : undefined;
  }

  /** True if the folder is absent, or holds only what a run that was killed while it began can leave. */
  isUnused(): boolean {
    if (!isFolder(this.path)) return !existsSync(this.path);
    return readdirSync(this.path).every((name) => name === LOCK_FILE || /^config\.json\.[\w-]+\.partial$/.test(name));
  }

  /** Fails if the folder has become another run's in the meantime. */
  create(config: RunConfig, lock: () => void): void {
    blame(`Cannot create the run folder ${this.path}`, () => mkdirSync(this.path, { recursive: true }));
    lock();
    if (!this.isUnused()) throw new UserError(`Another run has begun in ${this.path}. Choose another --out.`);
    writeJson(join(this.path, CONFIG_FILE), config);
  }

  /** Takes the logs back to these lengths, as they were at a checkpoint, and stores the settings now in force. */
  rewind(config: RunConfig, logBytes?: Record<Log, number>): void {
    for (const [log, size] of Object.entries(this.logBytes()) as [Log, number][]) {
      if (size > (logBytes?.[log] ?? 0)) truncateSync(this.logPath(log), logBytes?.[log] ?? 0);
    }
    writeJson(join(this.path, CONFIG_FILE), config);
  }

  append(log: Log, lines: readonly object[]): void {
    if (lines.length === 0) return;
    appendFileSync(this.logPath(log), lines.map((line) => `${JSON.stringify(line)}\n`).join(""), { flush: true });
  }

  logBytes(): Record<Log, number> {
    const size = (log: Log): number => statSync(this.logPath(log), { throwIfNoEntry: false })?.size ?? 0;
    return Object.fromEntries(LOGS.map((log) => [log, size(log)])) as Record<Log, number>;
  }

  /** Those within the first `bytes` of the log. */
  evaluations(bytes?: number): EvalLine[] {
    const path = this.logPath("eval");
    const lines = existsSync(path) ? readFileSync(path).toString("utf8", 0, bytes).split("\n").slice(0, -1) : [];
    return lines.map((line) => blame(path, () => evalLine.parse(JSON.parse(line))));
  }

  best(): BestCheckpoint | undefined {
    const path = join(this.path, BEST_FILE);
    return existsSync(path) ? readJson(path, bestCheckpoint) : undefined;
  }

  markBest(best: BestCheckpoint | undefined): void {
    if (best) writeJson(join(this.path, BEST_FILE), best);
    else rmSync(join(this.path, BEST_FILE), { force: true });
  }

  private logPath(log: Log): string {
    return join(this.path, `${log}.jsonl`);
  }
}
