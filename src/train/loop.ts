/** The loop that `train` and `sft` share: step, log, evaluate, save. */

import { resolve } from "node:path";
import { checkAgreement } from "../engine/distributed/agreement.js";
import type { Ranks } from "../engine/distributed/ranks.js";
import { rankEnvironment } from "../engine/runtime/rank-environment.js";
import { isSystemPromptFromRows } from "../export/usage.js";
import type { Workload } from "../policy/memory/pass-size.js";
import { GREEDY } from "../rollout/sampler.js";
import type { RunConfig } from "../run/format.js";
import { checkpointToResume, finishedStepOrRefusal } from "../run/recovery.js";
import { RunFolder } from "../run/run-folder.js";
import { type RunResult, resultOf } from "../run/run-result.js";
import { openTrainableModel, type TrainableModel, wallClock } from "../setup/model.js";
import type { Spec, TrainingCommand } from "../setup/resolve.js";
import { sharedByRanks } from "../setup/resume.js";
import { editedCode } from "../setup/reward-code.js";
import { openRows } from "../setup/rows.js";
import { prepareTraining, type Training } from "../setup/training.js";
import { addAdvice, messageOf, must, UserError } from "../util/errors.js";
import { type Hooks, isHookFailure, type Notify, note, silent, warning } from "../util/events.js";
import type { JsonObject } from "../util/files.js";
import { option, type Phrase, phrase } from "../util/phrase.js";
import { AutoRate } from "./auto-rate.js";
import { evaluateSets } from "./evaluation.js";
import { type Method, takeStep } from "./method.js";
import { diskFull, isDiskFull, Recorder, whatIsKept } from "./recorder.js";
import { type Optimizer, scheduledOptimizer } from "./schedule.js";

/** The workload that a method's memory is planned for, and how to start the method once the model is open. */
export interface MethodPlan {
  workload: Workload;
  start(model: TrainableModel, optimizer: Optimizer, progress: JsonObject | undefined): Method;
}

function evaluatesAt(step: number, { settings, evalSets, steps }: Training): boolean {
  return evalSets.length > 0 && (step === 0 || step === steps || step % (settings.evalSteps ?? Infinity) === 0);
}

/** A step changes the weights only as its last act, so whatever has failed, they are those of the last whole step. */
async function saveAfter(error: unknown, step: number, run: RunFolder, save: () => Promise<void>): Promise<Phrase> {
  try {
    await save();
    return phrase`Saved step ${step}. Pass ${option("resume", true)} to go on.`;
  } catch (failure) {
    const why = messageOf(failure) === messageOf(error) ? "" : ` (${messageOf(failure)})`;
    return phrase`Step ${step} could not be saved${why}. ${whatIsKept(run)}; pass ${option("resume", true)} to go on.`;
  }
}

interface Start {
  /** The steps that are already done, and whether the last of them still has to be evaluated. */
  done: number;
  owesEvaluation: boolean;
}

async function runSteps(
  training: Training,
  model: TrainableModel,
  method: Method,
  recorder: Recorder | undefined,
  start: Start,
  signal?: AbortSignal,
): Promise<void> {
  const { settings, steps, evalSets, scorer, notify } = training;
  const greedy = model.responder(GREEDY);
  let [step, progress] = [start.done, method.progress()];
  const save = async (byClock?: true): Promise<void> => recorder?.save(step, model.learner, progress, byClock);
  async function evaluate(): Promise<void> {
    const evaluation = await evaluateSets(step, evalSets, greedy, scorer);
    if (!(settings.metricForBestModel in evaluation.line)) {
      const names = Object.keys(evaluation.line).filter((name) => name !== "step");
      throw new UserError(
        phrase`${option("metricForBestModel")} "${settings.metricForBestModel}" is none of: ${names.join(", ")}.`,
      );
    }
    await recorder?.evaluation(step, evaluation);
  }
  try {
    if (start.owesEvaluation) await evaluate().then(() => save());
    notify({ type: "progress", label: "step", done: step, total: steps });
    while (step < steps) {
      const record = await takeStep(step + 1, model, method);
      [step, progress] = [step + 1, method.progress()];
      await recorder?.step(record);
      const headline = "reward" in record.metrics ? "reward" : "loss";
      const value = record.metrics[headline] ?? NaN;
      const detail = Number.isFinite(value) ? `${headline} ${value.toFixed(3)}` : `no ${headline}`;
      notify({ type: "progress", label: "step", done: step, total: steps, detail });
      const evaluates = evaluatesAt(step, training);
      if (evaluates) await evaluate();
      // Every rank holds all the weights, so rank 0 saves alone and the ranks' clocks need not agree.
      if (step === steps || step % settings.saveSteps === 0 || (evaluates && recorder?.isBest(step))) await save();
      else if (recorder?.isOverdue()) await save(true);
    }
  } catch (error) {
    if (!recorder || step === 0) throw error;
    const advice = await saveAfter(error, step, recorder.run, save);
    // The reason for an abort is the caller's own, and goes back as it came.
    const isAbort = signal?.aborted && error === signal.reason && !isHookFailure(error);
    if (isAbort || !addAdvice(error, advice)) notify(note(advice));
    throw error;
  }
}

/** Checks that the ranks have the same settings and rows. They start at slightly different times, so all take the date of the first. */
async function agree(ranks: Ranks, now: Date, config: RunConfig, done: number): Promise<void> {
  await checkAgreement(ranks, [...sharedByRanks(config), [phrase`the newest checkpoint in ${option("out")}`, done]]);
  const [first] = await ranks.gather(wallClock(now));
  now.setTime(new Date(must(first)).getTime());
}

/** The step up to which the run's scores are under other rewards than the present ones, if there is such a step. */
function rewardsEditedAt(
  earlier: RunConfig | undefined,
  now: RunConfig,
  done: number,
  notify: Notify,
): number | undefined {
  if (!earlier || done === 0) return undefined;
  const edited = editedCode(earlier.origins.code, now.origins.code);
  if (edited.length === 0) return earlier.rewardsEditedAt && Math.min(earlier.rewardsEditedAt, done);
  const consequence = `so the best checkpoint is now chosen among the evaluations after step ${done}`;
  notify(warning(`${edited.join(", ")} has been edited since this run last trained, ${consequence}.`));
  return done;
}

/** Starts the method with its optimizer. A checkpoint holds the progress of both. */
function startMethod(
  plan: MethodPlan,
  model: TrainableModel,
  { settings, steps, notify }: Training,
  progress: JsonObject | undefined,
): Method {
  const auto = new AutoRate(model, settings, notify, progress);
  const schedule = { ...settings, maxSteps: steps };
  const optimizer = scheduledOptimizer(model.learner.optimizer, model.ranks, schedule, notify, auto);
  const method = plan.start(model, optimizer, progress);
  return { step: method.step.bind(method), progress: () => ({ ...method.progress(), ...auto.progress() }) };
}

/** Trains the model that `spec` names, or goes on with the run in its `out`. */
export async function fit<C extends TrainingCommand>(
  spec: Spec<C>,
  hooks: Hooks,
  planOf: (training: Training<C>) => MethodPlan | Promise<MethodPlan>,
): Promise<RunResult> {
  const { settings, resumed }: Spec<TrainingCommand> = spec;
  const notify = hooks.onProgress ?? silent;
  const run = new RunFolder(resolve(settings.out));
  using recorder = rankEnvironment()?.rank ? undefined : new Recorder(settings, resumed !== undefined, hooks);
  const recovery = recorder ? recorder.recovery : resumed && checkpointToResume(run);
  const checkpoint = recovery?.checkpoint;
  using rows = await openRows(spec, notify);
  const training = await prepareTraining(spec, rows, notify, checkpoint?.folder);
  const plan = await planOf(training);
  hooks.signal?.throwIfAborted();

  if (recovery && !checkpoint && recovery.passedOver.length > 0) {
    const step = finishedStepOrRefusal(run, recovery, training.steps);
    notify(note(`This run has already reached step ${step}. It cannot go on, since ${recovery.passedOver[0]?.fault}.`));
    return resultOf(run, step);
  }

  const config = { ...training.config(), systemPromptIsFromRows: isSystemPromptFromRows(training.prompts, settings) };
  const done = checkpoint?.state.step ?? 0;
  // A run that was stopped while it evaluated has the step's checkpoint, but not its line.
  const isLogged = checkpoint && run.evaluations().some(({ step }) => step === done);
  const owesEvaluation = evaluatesAt(done, training) && !isLogged;
  try {
    if (resumed && (done > training.steps || (done === training.steps && !owesEvaluation))) {
      notify(note(phrase`This run has already reached step ${done}. Raise ${option("maxSteps")} to go on.`));
      recorder?.open({ ...config, origins: resumed.origins, rewardsEditedAt: resumed.rewardsEditedAt }, rows.record);
      return (await recorder?.finish()) ?? resultOf(run, done);
    }
    using model = await openTrainableModel(training, plan.workload, hooks);
    await agree(model.ranks, training.now, config, done);
    if (checkpoint) model.learner.restore(checkpoint);
    const method = startMethod(plan, model, training, checkpoint?.state.progress);
    recorder?.open({ ...config, rewardsEditedAt: rewardsEditedAt(resumed, config, done, notify) }, rows.record);
    if (resumed) notify(note(`Resuming after step ${done}.`));
    await runSteps(training, model, method, recorder, { done, owesEvaluation }, hooks.signal);
    const [result] = await model.ranks.gather(await recorder?.finish());
    return must(result);
  } catch (error) {
    await recorder?.closeTrackers(hooks.signal?.aborted ? "stopped" : "failed");
    throw recorder && isDiskFull(error) ? diskFull(run, error) : error;
  }
}
