/** A run folder's config and logs. */
import { appendFileSync, existsSync, mkdirSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { blame } from "../base/errors.js";
import { jsonObject, readJson, readText, validate, writeJson } from "../base/files.js";
import {
  BEST_FILE,
  type BestCheckpoint,
  bestCheckpoint,
  CONFIG_FILE,
  type EvalLine,
  evalLine,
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

  /** Fails if the folder has become another run's in the meantime. */
  create(config: RunConfig): void {
    blame(`Cannot create the run folder ${this.path}`, () => {
      mkdirSync(this.path, { recursive: true });
      writeFileSync(join(this.path, CONFIG_FILE), `${JSON.stringify(config, null, 2)}\n`, { flag: "wx", flush: true });
    });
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

  evaluations(): EvalLine[] {
    const path = this.logPath("eval");
    const lines = existsSync(path) ? readText(path).split("\n").slice(0, -1) : [];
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
