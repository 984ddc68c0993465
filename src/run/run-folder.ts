/** A run folder's config and logs. */
import { randomUUID } from "node:crypto";
import {
  appendFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  renameSync,
  rmSync,
  statSync,
  truncateSync,
} from "node:fs";
import { join } from "node:path";
import { blame, UserError } from "../util/errors.js";
import { jsonObject, readJson, validate, writeJson } from "../util/files.js";
import { isFolder } from "../util/folders.js";
import { option, phrase } from "../util/phrase.js";
import { checkpointName, checkpointSteps } from "./checkpoints.js";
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
  TRACKERS_FILE,
} from "./format.js";
import { soundLines } from "./logs.js";
import { migrateConfig } from "./migrate.js";
import { relocated } from "./relocate.js";

export class RunFolder {
  constructor(readonly path: string) {}

  /** Undefined if this is no run folder. A model folder has a config.json too, but no format version. */
  config(): RunConfig | undefined {
    const path = join(this.path, CONFIG_FILE);
    const stored = existsSync(path) ? readJson(path, jsonObject) : {};
    return "formatVersion" in stored
      ? relocated(validate(runConfig, migrateConfig(stored, this.path), path), this.path)
      : undefined;
  }

  /** True if the folder is absent, or holds only what a run that ended before its first step can leave. */
  isUnused(): boolean {
    if (!isFolder(this.path)) return !existsSync(this.path);
    const { metrics, rollouts } = this.logBytes();
    if (this.config()) return metrics + rollouts === 0 && checkpointSteps(this.path).length === 0;
    return readdirSync(this.path).every((name) => name === LOCK_FILE || /^config\.json\.[\w-]+\.partial$/.test(name));
  }

  /** Fails if the folder has become another run's in the meantime. */
  create(config: RunConfig, lock: () => void): void {
    blame(`Cannot create the run folder ${this.path}`, () => mkdirSync(this.path, { recursive: true }));
    lock();
    if (!this.isUnused())
      throw new UserError(phrase`Another run has begun in ${this.path}. Choose another ${option("out")}.`, {
        code: "OUT_EXISTS",
      });
    rmSync(join(this.path, TRACKERS_FILE), { force: true });
    this.rewind(config);
  }

  /** Takes the logs back to these lengths, as they were at a checkpoint, and stores the settings now in force. */
  rewind(config: RunConfig, logBytes?: Record<Log, number>): void {
    for (const [log, size] of Object.entries(this.logBytes()) as [Log, number][]) {
      if (size > (logBytes?.[log] ?? 0)) truncateSync(this.logPath(log), logBytes?.[log] ?? 0);
    }
    writeJson(join(this.path, CONFIG_FILE), config);
  }

  /** Leaves in the logs only the lines that can be read and are not later than `step`. Returns their new lengths. */
  mend(step: number): Record<Log, number> {
    for (const path of LOGS.map((log) => this.logPath(log)).filter(existsSync)) {
      const partial = `${path}.${randomUUID()}.partial`;
      for (const line of soundLines(path)) if (line.step <= step) appendFileSync(partial, line.text);
      appendFileSync(partial, "", { flush: true });
      renameSync(partial, path);
    }
    return this.logBytes();
  }

  /** Writes all the lines or none. */
  append(log: Log, lines: readonly object[]): void {
    if (lines.length === 0) return;
    const before = this.logBytes()[log];
    try {
      appendFileSync(this.logPath(log), lines.map((line) => `${JSON.stringify(line)}\n`).join(""), { flush: true });
    } catch (error) {
      if (this.logBytes()[log] > before) truncateSync(this.logPath(log), before);
      throw error;
    }
  }

  logBytes(): Record<Log, number> {
    const size = (log: Log): number => statSync(this.logPath(log), { throwIfNoEntry: false })?.size ?? 0;
    return Object.fromEntries(LOGS.map((log) => [log, size(log)])) as Record<Log, number>;
  }

  /** Those within the first `bytes` of the log that can be read. */
  evaluations(bytes = Infinity): EvalLine[] {
    const path = this.logPath("eval");
    const lines = [...soundLines(path)].filter(({ end }) => end <= bytes);
    return lines.map(({ text }) => validate(evalLine, JSON.parse(text), path));
  }

  /** Those of `steps` that were evaluated under the present rewards: the best first, and the earliest of those that tie. */
  ranking(steps: readonly number[]): BestCheckpoint[] {
    const config = this.config();
    const metric = String(config?.metricForBestModel);
    const candidates = this.evaluations().flatMap(({ step, [metric]: value }) =>
      steps.includes(step) && step > (config?.rewardsEditedAt ?? -1) && typeof value === "number"
        ? [{ checkpoint: checkpointName(step), step, metric, value }]
        : [],
    );
    return candidates.toSorted((a, b) => (config?.greaterIsBetter === false ? a.value - b.value : b.value - a.value));
  }

  best(): BestCheckpoint | undefined {
    const path = join(this.path, BEST_FILE);
    return existsSync(path) ? readJson(path, bestCheckpoint) : undefined;
  }

  markBest(best: BestCheckpoint | undefined): void {
    if (best) writeJson(join(this.path, BEST_FILE), best);
    else rmSync(join(this.path, BEST_FILE), { force: true });
  }

  logPath(log: Log): string {
    return join(this.path, `${log}.jsonl`);
  }
}
