/** Everything that a run writes. Only rank 0 has a recorder. */
import { join } from "node:path";
import type { Metrics } from "../objective/diagnostics.js";
import type { Learner } from "../policy/learner.js";
import { writeReport } from "../report/write.js";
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
import type { BestCheckpoint, EvalLine } from "../run/format.js";
import { RunFolder } from "../run/run-folder.js";
import { TensorBoardLog } from "../run/tensorboard.js";
import { UserError } from "../util/errors.js";
import type { JsonObject } from "../util/files.js";
import type { Inputs } from "./inputs/read-inputs.js";
import type { StepRecord } from "./method.js";

export interface RunResult {
  out: string;
  step: number;
  /** The folder of the last checkpoint. */
  checkpoint: string;
  best?: { checkpoint: string; step: number; metric: string; value: number };
  /** The lines of eval.jsonl. */
  evaluations: Record<string, number | null>[];
}

export function resultOf(run: RunFolder, step: number): RunResult {
  const best = run.best();
  return {
    out: run.path,
    step,
    checkpoint: join(run.path, checkpointName(step)),
    ...(best && { best: { ...best, checkpoint: join(run.path, best.checkpoint) } }),
    evaluations: run.evaluations(),
  };
}

/** The earliest of the best evaluations among `steps`. */
function bestOf(
  lines: readonly EvalLine[],
  steps: readonly number[],
  { settings }: Inputs,
): BestCheckpoint | undefined {
  const metric = settings.metricForBestModel;
  const candidates = lines.flatMap(({ step, [metric]: value }) =>
    steps.includes(step) && typeof value === "number"
      ? [{ checkpoint: checkpointName(step), step, metric, value }]
      : [],
  );
  return candidates.toSorted((a, b) => (settings.greaterIsBetter ? b.value - a.value : a.value - b.value))[0];
}

function isDiskFull(error: unknown): boolean {
  if (!(error instanceof Error)) return false;
  return ["ENOSPC", "EDQUOT"].includes((error as NodeJS.ErrnoException).code ?? "") || isDiskFull(error.cause);
}

export class Recorder {
  readonly run: RunFolder;
  private board?: TensorBoardLog;
  /** The step of the newest checkpoint. */
  private saved: number;

  constructor(private readonly inputs: Inputs) {
    this.run = new RunFolder(inputs.settings.out);
    this.saved = inputs.resumed?.checkpoint?.state.step ?? 0;
  }

  /** Creates the folder, or takes it back to the checkpoint that the run goes on from. */
  open(): void {
    const { run, inputs, saved } = this;
    const { config, resumed, settings, lock, notify } = inputs;
    if (resumed) {
      const broken = checkpointSteps(run.path).filter((step) => step > saved);
      if (broken.length > 0)
        notify({ type: "warning", message: `Not whole: ${broken.map(checkpointName).join(", ")}.` });
    } else run.create(config, () => lock.take(run.path, notify));
    removeUnfinished(run.path);
    if (resumed && saved <= settings.maxSteps) run.rewind(config, resumed.checkpoint?.state.logBytes);
    this.tidy();
    if (settings.reportTo === "tensorboard") this.board = new TensorBoardLog(run.path);
  }

  async step({ metrics, rollouts = [], examples = [] }: StepRecord): Promise<void> {
    this.run.append("rollouts", rollouts);
    this.run.append("examples", examples);
    this.run.append("metrics", [metrics]);
    this.board?.add("train", metrics);
    await this.inputs.onMetrics?.({ ...metrics }, "train");
  }

  async evaluation(line: Metrics): Promise<void> {
    this.run.append("eval", [line]);
    this.board?.add("eval", line);
    await this.inputs.onMetrics?.({ ...line }, "eval");
  }

  isBest(step: number): boolean {
    return bestOf(this.run.evaluations(), [...checkpointSteps(this.run.path), step], this.inputs)?.step === step;
  }

  /** A step that has its checkpoint already may since have been evaluated. */
  async save(step: number, learner: Learner, progress: JsonObject): Promise<void> {
    const { run } = this;
    const state = { step, optimizerUpdates: learner.optimizer.updates, logBytes: run.logBytes(), progress };
    if (step > this.saved) await writeCheckpoint(run.path, state, learner.save);
    else if (step > 0) restate(run.path, step, state.logBytes);
    this.saved = step;
    this.tidy();
  }

  report(): void {
    writeReport(this.run.path);
  }

  /** The error as the user should read it. */
  explained(error: unknown): unknown {
    if (!isDiskFull(error)) return error;
    const whole = this.run.config() && newestCheckpoint(this.run.path);
    const kept = whole ? `${whole.folder} is whole` : "There is no checkpoint yet";
    return new UserError(`The disk that holds ${this.run.path} is full. ${kept}; free some space and pass --resume.`, {
      cause: error,
    });
  }

  /** Marks the best checkpoint, and removes those past the limit. */
  private tidy(): void {
    const { run, inputs } = this;
    const steps = checkpointSteps(run.path).filter((step) => wholeCheckpoint(run.path, step));
    const best = bestOf(run.evaluations(), steps, inputs);
    run.markBest(best);
    for (const step of steps.slice(0, -(inputs.settings.saveTotalLimit ?? Infinity))) {
      if (step !== best?.step) removeCheckpoint(run.path, step);
    }
  }
}
