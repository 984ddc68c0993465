/** Everything that a run writes. Only rank 0 has a recorder. */
import { join, resolve } from "node:path";
import type { Settings } from "../config/schema.js";
import type { Learner } from "../policy/learner.js";
import { readRun } from "../report/run/run-facts.js";
import { isWorthUsing } from "../report/run/verdict.js";
import { writeReport } from "../report/write.js";
import {
  checkpointName,
  checkpointSteps,
  hasModel,
  newestCheckpoint,
  removeCheckpoint,
  storedState,
  writeCheckpoint,
} from "../run/checkpoints.js";
import { abridged, evaluatedRowsPath, writeEvaluatedRows } from "../run/evaluated-rows.js";
import type { ExampleLine, Log, RunConfig } from "../run/format.js";
import { RunLock } from "../run/lock.js";
import { checkpointToResume, type Recovery } from "../run/recovery.js";
import { type RowRecord, writeRowRecord } from "../run/row-record.js";
import { RunFolder } from "../run/run-folder.js";
import { type RunResult, resultOf, worseningText } from "../run/run-result.js";
import { SET_ASIDE, setAside } from "../run/safe-files.js";
import { openTracker } from "../run/trackers/open-tracker.js";
import type { Outcome, Tracker } from "../run/trackers/tracker.js";
import { UserError } from "../util/errors.js";
import { type Hooks, type Notify, silent, warning } from "../util/events.js";
import type { JsonObject } from "../util/files.js";
import type { Metrics } from "../util/numbers.js";
import { option, phrase } from "../util/phrase.js";
import type { RunEvaluation } from "./evaluation.js";
import type { StepRecord } from "./method.js";
import { keepImages, markedRows } from "./recorder-pictures.js";

type RecorderSettings = Pick<Settings<"sft">, "out" | "saveMinutes" | "saveTotalLimit" | "reportTo">;

export class Recorder implements Disposable {
  readonly run: RunFolder;
  /** The checkpoint that a resumed run goes on from, and those that it passes over. */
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
      if (isResumed) this.lock.take(this.run.path);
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
    const { run, saved, recovery, settings, lock, notify } = this;
    this.steps = Number(config.maxSteps);
    if (!recovery) run.create(() => lock.take(run.path));
    run.removeLeftovers();
    // A run that is already past the steps now asked for stays as it is.
    if (saved <= this.steps) {
      const damaged = run.rewind(config, recovery?.checkpoint);
      writeRowRecord(run.path, rows);
      for (const { step, fault } of recovery?.passedOver ?? [])
        notify(warning(`Passing over ${checkpointName(step)}, since ${fault}. It stays in the folder, set aside.`));
      for (const log of damaged)
        notify(warning(`${log}.jsonl has damaged lines, which have been moved to ${log}.jsonl${SET_ASIDE}.`));
      this.tidy();
    }
    this.trackers = settings.reportTo.flatMap((name) => openTracker(name, run.path, config, notify) ?? []);
    this.savedAt = performance.now();
  }

  async step({ metrics, rollouts = [], examples = [] }: StepRecord): Promise<void> {
    const shown = examples.map((line: Partial<ExampleLine>) => ({ ...line, data: line.data && abridged(line.data) }));
    this.write(["rollouts", rollouts], ["examples", shown], ["metrics", [metrics]]);
    await this.publish(metrics, "train");
  }

  async evaluation(step: number, evaluation: RunEvaluation): Promise<void> {
    const { line } = evaluation;
    await keepImages(this.run.path, step, evaluation, this.hooks.signal);
    const rows = await markedRows(evaluation);
    const path = evaluatedRowsPath(this.run.path, step);
    setAside(path);
    writeEvaluatedRows(path, rows, { abridgesData: true });
    this.write(["eval", [line]]);
    await this.publish(line, "eval");
  }

  isBest(step: number): boolean {
    return this.run.ranking([...this.stepsWithModels(), step])[0]?.step === step;
  }

  isOverdue(): boolean {
    const { saveMinutes } = this.settings;
    return saveMinutes > 0 && performance.now() - this.savedAt >= saveMinutes * 60_000;
  }

  /** Writes the step's checkpoint unless it has one, and ranks the checkpoints anew. */
  async save(step: number, learner: Learner, progress: JsonObject, byClock?: true): Promise<void> {
    const { run, saved } = this;
    this.write();
    const state = { step, optimizerUpdates: learner.optimizer.updates, logBytes: run.logBytes(), byClock, progress };
    if (step > saved) await writeCheckpoint(run.path, state, learner.save);
    [this.saved, this.savedAt] = [step, performance.now()];
    this.tidy();
  }

  async finish(): Promise<RunResult> {
    const result = resultOf(this.run, this.saved);
    try {
      writeReport(this.run.path);
    } catch (error) {
      // Damage to a file that only the report reads must not turn a finished run into a failed one.
      if (!(error instanceof UserError) || isDiskFull(error)) throw error;
      this.notify(warning(`The report could not be written: ${error.message}`));
    }
    if (result.best && result.worse && !isWorthUsing(readRun(this.run.path))) {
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

  private stepsWithModels(): number[] {
    return checkpointSteps(this.run.path).filter((step) => hasModel(join(this.run.path, checkpointName(step))));
  }

  /** Marks the best checkpoint. Removes those past `saveTotalLimit`, and the clock's once later ones replace them. */
  private tidy(): void {
    const { run, saved } = this;
    const { saveTotalLimit = Infinity } = this.settings;
    const steps = this.stepsWithModels().filter((step) => step <= saved);
    const [best] = run.ranking(steps);
    run.markBest(best);
    // While the run goes on, the checkpoint before the newest stays too, in case the newest gets damaged.
    const newest = steps.slice(saved >= this.steps || saveTotalLimit === 1 ? -1 : -2);
    const scheduled = steps.filter((step) => !storedState(join(run.path, checkpointName(step)))?.byClock);
    const kept = [...scheduled.slice(-saveTotalLimit), ...newest, best?.step];
    for (const step of steps) if (!kept.includes(step)) removeCheckpoint(run.path, step);
  }
}

export function whatIsKept(run: RunFolder): string {
  const newest = run.config() && newestCheckpoint(run.path);
  return newest ? `${newest} is whole` : "There is no checkpoint yet";
}

export function isDiskFull(error: unknown): boolean {
  if (!(error instanceof Error)) return false;
  return ["ENOSPC", "EDQUOT"].includes((error as NodeJS.ErrnoException).code ?? "") || isDiskFull(error.cause);
}

export function diskFull(run: RunFolder, cause: unknown): UserError {
  const advice = phrase`${whatIsKept(run)}; free some space and pass ${option("resume", true)}.`;
  return new UserError(phrase`The disk that holds ${run.path} is full. ${advice}`, { cause, code: "DISK_FULL" });
}
