/** The loop that `train` and `sft` share: step, log, evaluate, save. */

import { checkAgreement } from "../distributed/agreement.js";
import type { Workload } from "../policy/memory.js";
import { RunFolder } from "../run/run-folder.js";
import type { JsonObject } from "../util/files.js";
import { evaluatesAt, evaluationAt } from "./evaluation.js";
import type { Inputs } from "./inputs/read-inputs.js";
import { sharedIdentity } from "./inputs/resume.js";
import type { Method, StepRecord } from "./method.js";
import { Recorder, type RunResult, resultOf } from "./recorder.js";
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

async function runSteps(
  inputs: Inputs,
  session: Session,
  method: Method,
  recorder: Recorder | undefined,
  owesEvaluation: boolean,
): Promise<void> {
  const { settings, notify } = inputs;
  const { maxSteps, saveSteps } = settings;
  let [step, progress] = [inputs.resumed?.checkpoint?.state.step ?? 0, method.progress()];
  const save = async (): Promise<void> => recorder?.save(step, session.learner, progress);
  const evaluate = async (): Promise<void> => {
    const line = await evaluationAt(step, session, inputs);
    await recorder?.evaluation(line);
  };
  try {
    if (owesEvaluation) await evaluate().then(save);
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
      if (step === maxSteps || step % saveSteps === 0 || (evaluates && recorder?.isBest(step))) await save();
    }
  } catch (error) {
    if (!recorder || step === 0 || !session.isCutOff) throw error;
    await save();
    notify({ type: "note", message: `Saved step ${step}. Pass --resume to go on.` });
    throw error;
  }
}

export async function fit(inputs: Inputs, workload: Workload, createMethod: CreateMethod): Promise<RunResult> {
  const { settings, resumed, notify } = inputs;
  const checkpoint = resumed?.checkpoint;
  const done = checkpoint?.state.step ?? 0;
  const run = new RunFolder(settings.out);
  // A run that was stopped while it evaluated has the step's checkpoint, but not its line.
  const isEvaluated = checkpoint && run.evaluations(checkpoint.state.logBytes.eval).at(-1)?.step === done;
  const owesEvaluation = evaluatesAt(done, inputs) && !isEvaluated;
  const recorder = inputs.isFirstRank ? new Recorder(inputs) : undefined;
  try {
    if (done > settings.maxSteps || (done === settings.maxSteps && !owesEvaluation)) {
      notify({ type: "note", message: `This run has already reached step ${done}. Raise --max-steps to go on.` });
      recorder?.open();
      recorder?.report();
      return resultOf(run, done);
    }
    using session = await Session.open(inputs, workload);
    await checkAgreement(session.ranks, { ...sharedIdentity(inputs.config), "the newest checkpoint in --out": done });
    if (checkpoint) session.learner.restore(checkpoint);
    const method = createMethod(session, checkpoint?.state.progress);
    recorder?.open();
    if (resumed) notify({ type: "note", message: `Resuming after step ${done}.` });
    await runSteps(inputs, session, method, recorder, owesEvaluation);
    recorder?.report();
    const [result] = await session.ranks.gather(recorder && resultOf(run, settings.maxSteps));
    return result as RunResult;
  } catch (error) {
    throw recorder?.explained(error) ?? error;
  }
}
