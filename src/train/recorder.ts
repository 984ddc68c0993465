/** Everything that a run writes. Only rank 0 has a recorder. */
import { join, resolve } from "node:path";
import type { Settings } from "../config/schema.js";
import type { Learner } from "../policy/learner.js";
import { writeReport } from "../report/write.js";
import { worseningAt, worseningText } from "../run/baseline.js";
import {
  checkpointName,
  checkpointSteps,
  newestCheckpoint,
  removeCheckpoint,
  removeUnfinished,
  restate,
  wholeCheckpoint,
  writeCheckpoint,
} from "../run/checkpoints.js";
import {
  evaluatedRowsPath,
  evaluatedSteps,
  keepEvaluatedRows,
  thinEvaluatedRows,
  writeEvaluatedRows,
} from "../run/evaluated-rows.js";
import type { Log, RunConfig } from "../run/format.js";
import { RunLock } from "../run/lock.js";
import { checkpointToResume, type Recovery } from "../run/recovery.js";
import { type RowRecord, writeRowRecord } from "../run/row-record.js";
import { RunFolder } from "../run/run-folder.js";
import type { RunResult } from "../run/run-result.js";
import { openTracker } from "../run/trackers/open-tracker.js";
import type { Outcome, Tracker } from "../run/trackers/tracker.js";
import { UserError } from "../util/errors.js";
import { type Hooks, type Notify, silent, warning } from "../util/events.js";
import type { JsonObject } from "../util/files.js";
import { type Metrics, sum } from "../util/numbers.js";
import { option, phrase } from "../util/phrase.js";
import type { RunEvaluation } from "./evaluation.js";
import type { StepRecord } from "./method.js";

export function resultOf(run: RunFolder, step: number): RunResult {
  const best = run.best();
  const worse = best && worseningAt(run, best.step);
  const trainedRows = sum(run.config()?.rows.evaluation.map(({ trained }) => trained) ?? []);
  return {
    out: run.path,
    step,
    checkpoint: join(run.path, checkpointName(step)),
    ...(best && { best: { ...best, checkpoint: join(run.path, best.checkpoint) } }),
    ...(worse && { worse }),
    ...(trainedRows > 0 && { trainedRows }),
    evaluations: run.evaluations(),
  };
}

type RecorderSettings = Pick<Settings<"sft">, "out" | "saveMinutes" | "saveTotalLimit" | "reportTo">;

export class Recorder implements Disposable {
  readonly run: RunFolder;
  /** Where a resumed run goes on from. */
  readonly recovery?: Recovery;
  private readonly lock = new RunLock();
  private readonly notify: Notify;
  /** The run's last step. */
  private steps = 0;
  private trackers: Tracker[] = [];
  /** The step of the newest checkpoint, and when the clock for the next one started. */
  private saved: number;
  private savedAt = 0;
  /** Lines that a failed write has left over. No checkpoint is taken without them. */
  private readonly unwritten: [Log, readonly object[]][] = [];

  /** A run that is resumed is locked at once, before its checkpoints are read. */
  constructor(
    private readonly settings: RecorderSettings,
    isResumed: boolean,
    private readonly hooks: Hooks,
  ) {
    this.run = new RunFolder(resolve(settings.out));
    this.notify = hooks.onProgress ?? silent;
    try {
      if (isResumed) this.lock.take(this.run.path, this.notify);
      this.recovery = isResumed ? checkpointToResume(this.run) : undefined;
    } catch (error) {
      this.lock[Symbol.dispose]();
      throw error;
    }
    this.saved = this.recovery?.checkpoint?.state.step ?? 0;
  }

  [Symbol.dispose](): void {
    this.lock[Symbol.dispose]();
  }

  /** Creates the folder, or takes it back to the checkpoint that the run goes on from. */
  open(config: RunConfig, rows: RowRecord): void {
    const { run, saved } = this;
    const { recovery: resumed, settings, lock, notify } = this;
    this.steps = Number(config.maxSteps);
    for (const message of resumed?.warnings ?? []) notify(warning(message));
    if (!resumed) run.create(config, () => lock.take(run.path, notify));
    removeUnfinished(run.path);
    writeRowRecord(run.path, rows);
    if (resumed && saved <= this.steps) {
      const logBytes = resumed.hasDamagedLogs ? run.mend(saved) : resumed.checkpoint?.state.logBytes;
      run.rewind(config, logBytes);
      if (saved > 0) restate(run.path, saved, { logBytes: run.logBytes() });
    }
    const logged = run.evaluations().at(-1)?.step ?? -1;
    keepEvaluatedRows(
      run.path,
      evaluatedSteps(run.path).filter((step) => step <= logged),
    );
    this.tidy();
    this.trackers = settings.reportTo.flatMap((name) => openTracker(name, run.path, config, notify) ?? []);
    this.savedAt = performance.now();
  }

  async step({ metrics, rollouts = [], examples = [] }: StepRecord): Promise<void> {
    this.write(["rollouts", rollouts], ["examples", examples], ["metrics", [metrics]]);
    await this.publish(metrics, "train");
  }

  async evaluation(step: number, { line, rows }: RunEvaluation): Promise<void> {
    writeEvaluatedRows(evaluatedRowsPath(this.run.path, step), rows);
    this.write(["eval", [line]]);
    thinEvaluatedRows(this.run.path, this.run.best()?.step);
    await this.publish(line, "eval");
  }

  isBest(step: number): boolean {
    const kept = checkpointSteps(this.run.path).filter((other) => other <= this.saved);
    return this.run.ranking([...kept, step])[0]?.step === step;
  }

  isOverdue(): boolean {
    const { saveMinutes } = this.settings;
    return saveMinutes > 0 && performance.now() - this.savedAt >= saveMinutes * 60_000;
  }

  /** A step that has its checkpoint already may since have been evaluated. */
  async save(step: number, learner: Learner, progress: JsonObject, byClock?: true): Promise<void> {
    const { run, saved } = this;
    this.write();
    const state = { step, optimizerUpdates: learner.optimizer.updates, logBytes: run.logBytes(), byClock, progress };
    if (step > saved) await writeCheckpoint(run.path, state, learner.save);
    else if (step > 0) restate(run.path, step, { logBytes: state.logBytes });
    // Resuming passed over these, and the run has now got further than they had.
    for (const other of checkpointSteps(run.path)) if (other > saved && other < step) removeCheckpoint(run.path, other);
    [this.saved, this.savedAt] = [step, performance.now()];
    this.tidy();
  }

  async finish(): Promise<RunResult> {
    const result = resultOf(this.run, this.saved);
    writeReport(this.run.path);
    if (result.best && result.worse) {
      const message = `${worseningText(result.worse, result.best.step)} No checkpoint does better.`;
      this.notify(warning(message));
    }
    await this.closeTrackers("finished");
    return result;
  }

  async closeTrackers(outcome: Outcome): Promise<void> {
    await Promise.all(this.trackers.splice(0).map((tracker) => tracker.close(outcome)));
  }

  private write(...entries: [Log, readonly object[]][]): void {
    this.unwritten.push(...entries);
    for (const [log, lines] of [...this.unwritten]) {
      this.run.append(log, lines);
      this.unwritten.shift();
    }
  }

  private async publish(line: Metrics, log: "train" | "eval"): Promise<void> {
    for (const tracker of this.trackers) tracker.add(log, line);
    await this.hooks.onMetrics?.({ ...line }, log);
  }

  /** Marks the best checkpoint, and removes those past the limit and those of the clock that later ones replace. */
  private tidy(): void {
    const { run, saved } = this;
    const { saveTotalLimit = Infinity } = this.settings;
    const whole = checkpointSteps(run.path).flatMap(
      (step) => (step <= saved && wholeCheckpoint(run.path, step)?.state) || [],
    );
    const [best] = run.ranking(whole.map(({ step }) => step));
    run.markBest(best);
    // While the run goes on, the one before the newest stays too, in case the newest gets damaged.
    const newest = whole.slice(saved >= this.steps || saveTotalLimit === 1 ? -1 : -2);
    const kept = [...whole.filter(({ byClock }) => !byClock).slice(-saveTotalLimit), ...newest];
    for (const state of whole)
      if (!kept.includes(state) && state.step !== best?.step) removeCheckpoint(run.path, state.step);
  }
}

export function whatIsKept(run: RunFolder): string {
  const whole = run.config() && newestCheckpoint(run.path);
  return whole ? `${whole.folder} is whole` : "There is no checkpoint yet";
}

export function isDiskFull(error: unknown): boolean {
  if (!(error instanceof Error)) return false;
  return ["ENOSPC", "EDQUOT"].includes((error as NodeJS.ErrnoException).code ?? "") || isDiskFull(error.cause);
}

export function diskFull(run: RunFolder, cause: unknown): UserError {
  const advice = phrase`${whatIsKept(run)}; free some space and pass ${option("resume", true)}.`;
  return new UserError(phrase`The disk that holds ${run.path} is full. ${advice}`, { cause, code: "DISK_FULL" });
}
