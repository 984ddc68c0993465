/** The loop that `train` and `sft` share: step, log, evaluate, save. */

import { checkAgreement } from "../engine/distributed/agreement.js";
import type { Workload } from "../policy/memory/memory-plan.js";
import type { RunConfig } from "../run/format.js";
import { RunFolder } from "../run/run-folder.js";
import type { RunResult } from "../run/run-result.js";
import { checkedOrigins, wallClock } from "../setup/origins.js";
import type { Inputs } from "../setup/read-inputs.js";
import { sharedIdentity } from "../setup/resume.js";
import { messageOf, must } from "../util/errors.js";
import { isHookFailure } from "../util/events.js";
import type { JsonObject } from "../util/files.js";
import { evaluatesAt, evaluationAt } from "./evaluation.js";
import { addAdvice, diskFull, isDiskFull, whatIsKept } from "./failure.js";
import type { Method, StepRecord } from "./method.js";
import { Recorder, resultOf } from "./recorder.js";
import { Session } from "./session.js";
import { Stopwatch } from "./stopwatch.js";

type CreateMethod = (session: Session, progress: JsonObject | undefined) => Method;

export async function takeStep(step: number, session: Session, method: Method): Promise<StepRecord> {
  const stopwatch = new Stopwatch();
  try {
    const { metrics, ...lines } = await method.step(step, stopwatch);
    return { metrics: { step, ...metrics, ...stopwatch.read() }, ...lines };
  } finally {
    session.policy.images.clear();
  }
}

/** A step changes the weights only as its last act, so whatever has failed, they are those of the last whole step. */
async function saveAfter(error: unknown, step: number, recorder: Recorder, save: () => Promise<void>): Promise<string> {
  try {
    await save();
    return `Saved step ${step}. Pass --resume to go on.`;
  } catch (failure) {
    const why = messageOf(failure) === messageOf(error) ? "" : ` (${messageOf(failure)})`;
    return `Step ${step} could not be saved${why}. ${whatIsKept(recorder.run)}; pass --resume to go on.`;
  }
}

async function runSteps(
  inputs: Inputs,
  session: Session,
  method: Method,
  recorder: Recorder | undefined,
  owesEvaluation: boolean,
): Promise<void> {
  const { settings, notify, signal } = inputs;
  const { maxSteps, saveSteps } = settings;
  let [step, progress] = [inputs.resumed?.checkpoint?.state.step ?? 0, method.progress()];
  const save = async (byClock?: true): Promise<void> => recorder?.save(step, session.learner, progress, byClock);
  const evaluate = async (): Promise<void> => {
    const evaluation = await evaluationAt(step, session, inputs);
    await recorder?.evaluation(step, evaluation);
  };
  try {
    if (owesEvaluation) await evaluate().then(() => save());
    notify({ type: "progress", label: "step", done: step, total: maxSteps });
    while (step < maxSteps) {
      const record = await takeStep(step + 1, session, method);
      [step, progress] = [step + 1, method.progress()];
      await recorder?.step(record);
      const headline = "reward" in record.metrics ? "reward" : "loss";
      notify({
        type: "progress",
        label: "step",
        done: step,
        total: maxSteps,
        detail: `${headline} ${record.metrics[headline]?.toFixed(3)}`,
      });
      const evaluates = evaluatesAt(step, inputs);
      if (evaluates) await evaluate();
      // Every rank holds all the weights, so rank 0 saves alone and the ranks' clocks need not agree.
      if (step === maxSteps || step % saveSteps === 0 || (evaluates && recorder?.isBest(step))) await save();
      else if (recorder?.isOverdue()) await save(true);
    }
  } catch (error) {
    if (!recorder || step === 0) throw error;
    const message = await saveAfter(error, step, recorder, save);
    // The reason for an abort is the caller's own, and goes back as it came.
    const isAbort = signal?.aborted && error === signal.reason && !isHookFailure(error);
    if (isAbort || !addAdvice(error, message)) notify({ type: "note", message });
    throw error;
  }
}

/** Ranks start at slightly different times, so all take the date of the first. */
async function agree({ ranks }: Session, { now }: Inputs, config: RunConfig, done: number): Promise<void> {
  await checkAgreement(ranks, { ...sharedIdentity(config), "the newest checkpoint in --out": done });
  const [first] = await ranks.gather(wallClock(now));
  now.setTime(new Date(must(first)).getTime());
}

export async function fit(inputs: Inputs, workload: Workload, createMethod: CreateMethod): Promise<RunResult> {
  const { settings, resumed, notify } = inputs;
  const config = { ...inputs.config, origins: checkedOrigins(inputs) };
  const checkpoint = resumed?.checkpoint;
  const done = checkpoint?.state.step ?? 0;
  const run = new RunFolder(settings.out);
  // A run that was stopped while it evaluated has the step's checkpoint, but not its line.
  const logged = checkpoint ? run.evaluations(resumed.hasDamagedLogs ? Infinity : checkpoint.state.logBytes.eval) : [];
  const owesEvaluation = evaluatesAt(done, inputs) && !logged.some(({ step }) => step === done);
  const recorder = inputs.isFirstRank ? new Recorder(inputs) : undefined;
  try {
    if (done > settings.maxSteps || (done === settings.maxSteps && !owesEvaluation)) {
      notify({ type: "note", message: `This run has already reached step ${done}. Raise --max-steps to go on.` });
      recorder?.open({ ...config, origins: resumed?.config.origins ?? config.origins });
      return (await recorder?.finish()) ?? resultOf(run, done);
    }
    using session = await Session.open(inputs, workload);
    await agree(session, inputs, config, done);
    if (checkpoint) session.learner.restore(checkpoint);
    const method = createMethod(session, checkpoint?.state.progress);
    recorder?.open(config);
    if (resumed) notify({ type: "note", message: `Resuming after step ${done}.` });
    await runSteps(inputs, session, method, recorder, owesEvaluation);
    const [result] = await session.ranks.gather(await recorder?.finish());
    return must(result);
  } catch (error) {
    await recorder?.closeTrackers(inputs.signal?.aborted ? "stopped" : "failed");
    throw recorder && isDiskFull(error) ? diskFull(run, error) : error;
  }
}
