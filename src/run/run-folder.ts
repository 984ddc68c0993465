/** A run folder's config and logs. */
import { appendFileSync, existsSync, mkdirSync, readdirSync, rmSync, statSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { blame, UserError } from "../util/errors.js";
import { jsonObject, readJson, validate, writeJson } from "../util/files.js";
import { isFolder } from "../util/folders.js";
import { option, phrase } from "../util/phrase.js";
import { type Checkpoint, checkpointName, checkpointSteps } from "./checkpoints.js";
import { EVALUATIONS_FOLDER, evaluatedRowsPath, evaluatedSteps } from "./evaluated-rows.js";
import {
  BEST_FILE,
  type BestCheckpoint,
  bestCheckpoint,
  CONFIG_FILE,
  LOCK_FILE,
  LOGS,
  type Log,
  type MetricsLine,
  metricsLine,
  type RunConfig,
  runConfig,
  TRACKERS_FILE,
} from "./format.js";
import { rewindLog, soundLines } from "./logs.js";
import { migrateConfig } from "./migrate.js";
import { relocated } from "./relocate.js";
import { setAside } from "./safe-files.js";

/** What a killed process leaves of a run's file or checkpoint that it was writing or removing. */
const UNFINISHED = /^(checkpoint-\d+|[\w-]+\.(jsonl?|bin|html))\.[\w-]+\.partial$/;
const DAY_MS = 86_400_000;

export class RunFolder {
  constructor(readonly path: string) {}

  /** Reads config.json, or returns undefined if this is no run folder. A model folder has a config.json too, but no format version. */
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
    return readdirSync(this.path).every(
      (name) => name.startsWith(LOCK_FILE) || /^config\.json\.[\w-]+\.partial$/.test(name),
    );
  }

  /** Makes the folder and calls `lock`. It fails if the folder has become another run's in the meantime. */
  create(lock: () => void): void {
    blame(`Cannot create the run folder ${this.path}`, () => mkdirSync(this.path, { recursive: true }));
    lock();
    if (!this.isUnused()) {
      throw new UserError(phrase`Another run has begun in ${this.path}. Choose another ${option("out")}.`, {
        code: "OUT_EXISTS",
      });
    }
    rmSync(join(this.path, TRACKERS_FILE), { force: true });
  }

  /** Removes the unfinished files of killed writers, and the copies of checkpoints that killed readers held. */
  removeLeftovers(): void {
    for (const folder of [this.path, join(this.path, EVALUATIONS_FOLDER)].filter(isFolder)) {
      for (const name of readdirSync(folder)) {
        const path = join(folder, name);
        const age = (): number => Date.now() - (statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0);
        const isAbandoned = /^checkpoint-\d+\.[\w-]+\.held$/.test(name) && age() > DAY_MS;
        if (UNFINISHED.test(name) || isAbandoned) rmSync(path, { recursive: true, force: true });
      }
    }
  }

  /**
   * Takes the folder back to `checkpoint`, or with none to before step 0, and stores the settings now in force. Later
   * checkpoints, later evaluated rows and later or damaged lines are set aside. Returns the logs that were damaged.
   */
  rewind(config: RunConfig, checkpoint?: Checkpoint): Log[] {
    const { step: last = -1, logBytes } = checkpoint?.state ?? {};
    const isLater = (step: number): boolean => step > last;
    for (const step of checkpointSteps(this.path).filter(isLater)) setAside(join(this.path, checkpointName(step)));
    for (const step of evaluatedSteps(this.path).filter(isLater)) setAside(evaluatedRowsPath(this.path, step));
    const damaged = LOGS.filter((log) => rewindLog(this.logPath(log), log, last, logBytes?.[log]));
    writeJson(join(this.path, CONFIG_FILE), config);
    return damaged;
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

  /** The lines of eval.jsonl that can be read. */
  evaluations(): MetricsLine[] {
    return Array.from(soundLines(this.logPath("eval"), metricsLine), ({ value }) => value);
  }

  /**
   * Ranks the steps among `steps` that were evaluated under the present rewards, best first. A tie goes to the higher
   * total reward, which is all that tells apart the steps of a warm-up that teaches only the form, and then to the earlier.
   */
  ranking(steps: readonly number[]): BestCheckpoint[] {
    const config = this.config();
    const metric = String(config?.metricForBestModel);
    const scores = new Map<number, number>();
    // The best checkpoint keeps its rank, and so is not removed, if its line of eval.jsonl gets damaged.
    const marked = this.best();
    const lines = this.evaluations();
    for (const { step, [metric]: value } of lines) if (typeof value === "number") scores.set(step, value);
    const totals = new Map(lines.map(({ step, reward }) => [step, reward]));
    const total = (step: number): number => totals.get(step) ?? NaN;
    if (marked?.metric === metric && !scores.has(marked.step)) scores.set(marked.step, marked.value);
    const sign = config?.greaterIsBetter === false ? -1 : 1;
    return Array.from(scores, ([step, value]) => ({ checkpoint: checkpointName(step), step, metric, value }))
      .filter(({ step }) => steps.includes(step) && step > (config?.rewardsEditedAt ?? -1))
      .sort((a, b) => sign * (b.value - a.value) || total(b.step) - total(a.step) || a.step - b.step);
  }

  /** Reads best.json. A damaged one counts as absent, since eval.jsonl ranks the checkpoints too. */
  best(): BestCheckpoint | undefined {
    try {
      return readJson(join(this.path, BEST_FILE), bestCheckpoint);
    } catch (error) {
      if (error instanceof UserError) return undefined;
      throw error;
    }
  }

  markBest(best: BestCheckpoint | undefined): void {
    if (best) writeJson(join(this.path, BEST_FILE), best);
    else rmSync(join(this.path, BEST_FILE), { force: true });
  }

  logPath(log: Log): string {
    return join(this.path, `${log}.jsonl`);
  }
}
