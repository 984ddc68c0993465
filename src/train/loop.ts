/** The loop that `train` and `sft` share: step, log, evaluate, save. */
import { join } from "node:path";
import { UserError } from "../base/errors.js";
import type { JsonObject } from "../base/files.js";
import { greedyMetrics } from "../eval/respond.js";
import type { Metrics } from "../objective/diagnostics.js";
import {
  checkpointName,
  checkpointSteps,
  removeCheckpoint,
  removeUnfinished,
  wholeCheckpoint,
  writeCheckpoint,
} from "../records/checkpoints.js";
import type { BestCheckpoint, EvalLine } from "../records/format.js";
import { RunFolder } from "../records/run.js";

import type { Inputs } from "./inputs.js";
import type { Workload } from "./memory.js";
import { learningRateAt } from "./schedule.js";
import { Session } from "./session.js";

/** One way of turning a step's number into a gradient. */
export interface Method {
  /** Leaves the step's gradient on the trained weights. */
  gradient(step: number): Promise<{ metrics: Metrics; rollouts: object[] }>;
  /** What a checkpoint must hold for the method to go on. */
  progress(): JsonObject;
}

export interface RunResult {
  out: string;
  step: number;
  /** The folder of the last checkpoint. */
  checkpoint: string;
  best?: { checkpoint: string; step: number; metric: string; value: number };
  /** The lines of eval.jsonl. */
  evaluations: Record<string, number | null>[];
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

/** Marks the best checkpoint, and removes those past the limit. */
function tidy(run: RunFolder, inputs: Inputs): void {
  const steps = checkpointSteps(run.path).filter((step) => wholeCheckpoint(run.path, step));
  const best = bestOf(run.evaluations(), steps, inputs);
  run.markBest(best);
  for (const step of steps.slice(0, -(inputs.settings.saveTotalLimit ?? Infinity))) {
    if (step !== best?.step) removeCheckpoint(run.path, step);
  }
}

async function evaluateAt(step: number, session: Session, run: RunFolder, inputs: Inputs): Promise<void> {
  const { settings, evalSets, notify } = inputs;
  if (evalSets.length === 0) return;
  const line: Metrics = {};
  for (const [i, { name, prompts }] of evalSets.entries()) {
    const metrics = await greedyMetrics({ sampler: session.sampler(), prompts, settings, notify }, inputs.scorer);
    if (i === 0) Object.assign(line, metrics);
    if (name) for (const [metric, value] of Object.entries(metrics)) line[`${name}/${metric}`] = value;
    const shown = Object.entries(metrics).map(([metric, value]) => `${metric} ${value.toFixed(3)}`);
    notify({
      type: "note",
      message: `Step ${step}, on ${prompts.count} ${name || "evaluation"} rows: ${shown.join(", ")}`,
    });
  }
  if (!(settings.metricForBestModel in line)) {
    throw new UserError(
      `--metric-for-best-model "${settings.metricForBestModel}" is none of: ${Object.keys(line).join(", ")}.`,
    );
  }
  run.append("eval", [Object.assign({ step }, line, { step })]);
}

export async function takeStep(
  step: number,
  session: Session,
  method: Method,
  inputs: Pick<Inputs, "settings" | "notify">,
): Promise<{ metrics: Metrics; rollouts: object[] }> {
  const start = performance.now();
  const { metrics, rollouts } = await method.gradient(step);
  const learningRate = learningRateAt(step, inputs.settings);
  const norm = session.learner.optimizer.step(learningRate);
  if (!Number.isFinite(norm)) {
    inputs.notify({
      type: "warning",
      message: `Step ${step} has a gradient that is not finite, so it changed nothing.`,
    });
  }
  const seconds = (performance.now() - start) / 1000;
  const before = (metrics["time/sample"] ?? 0) + (metrics["time/score"] ?? 0) + (metrics["time/reference"] ?? 0);
  const timings = { "time/update": seconds - before, step_time: seconds };
  return { metrics: { step, ...metrics, grad_norm: norm, learning_rate: learningRate, ...timings }, rollouts };
}

function resultOf(run: RunFolder, step: number): RunResult {
  const best = run.best();
  return {
    out: run.path,
    step,
    checkpoint: join(run.path, checkpointName(step)),
    ...(best && { best: { ...best, checkpoint: join(run.path, best.checkpoint) } }),
    evaluations: run.evaluations(),
  };
}

export async function fit(
  inputs: Inputs,
  workload: Workload,
  createMethod: (session: Session, progress: JsonObject | undefined) => Method,
): Promise<RunResult> {
  const { settings, resumed, notify } = inputs;
  const { maxSteps, evalSteps, saveSteps } = settings;
  const run = new RunFolder(settings.out);
  const checkpoint = resumed?.checkpoint;
  const done = checkpoint?.state.step ?? 0;
  if (done >= maxSteps) {
    notify({ type: "note", message: `This run has already reached step ${done}. Raise --max-steps to go on.` });
    if (done === maxSteps) run.rewind(inputs.config, checkpoint?.state.logBytes);
    tidy(run, inputs);
    return resultOf(run, done);
  }

  using session = await Session.open(inputs, workload);
  if (checkpoint) session.learner.restore(checkpoint);
  const method = createMethod(session, checkpoint?.state.progress);
  if (resumed) {
    const broken = checkpointSteps(run.path).filter((step) => step > done);
    if (broken.length > 0) notify({ type: "warning", message: `Not whole: ${broken.map(checkpointName).join(", ")}.` });
    notify({ type: "note", message: `Resuming after step ${done}.` });
    removeUnfinished(run.path);
    run.rewind(inputs.config, checkpoint?.state.logBytes);
    tidy(run, inputs);
  } else run.create(inputs.config);

  if (done === 0) await evaluateAt(0, session, run, inputs);
  notify({ type: "progress", label: "step", done, total: maxSteps });
  for (let step = done + 1; step <= maxSteps; step++) {
    const { metrics, rollouts } = await takeStep(step, session, method, inputs);
    run.append("rollouts", rollouts);
    run.append("metrics", [metrics]);
    const headline = "reward" in metrics ? "reward" : "loss";
    notify({
      type: "progress",
      label: "step",
      done: step,
      total: maxSteps,
      detail: `${headline} ${metrics[headline]?.toFixed(3)}`,
    });

    const evaluates = step === maxSteps || (evalSteps !== undefined && step % evalSteps === 0);
    if (evaluates) await evaluateAt(step, session, run, inputs);
    const isBest = evaluates && bestOf(run.evaluations(), [...checkpointSteps(run.path), step], inputs)?.step === step;
    if (isBest || step === maxSteps || step % saveSteps === 0) {
      const { learner } = session;
      const state = {
        step,
        optimizerUpdates: learner.optimizer.updates,
        logBytes: run.logBytes(),
        progress: method.progress(),
      };
      await writeCheckpoint(run.path, state, learner.save);
      tidy(run, inputs);
    }
  }
  return resultOf(run, maxSteps);
}
