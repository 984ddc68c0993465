/// <reference lib="esnext.disposable" preserve="true" />
/** The library. What is exported here keeps working in every later release. */
import { compare as compareArms } from "./commands/compare.js";
import { doctor as diagnose } from "./commands/doctor.js";
import { evaluate as scoreModel } from "./commands/eval.js";
import { exportModel as writeModel } from "./commands/export.js";
import { forPrograms } from "./commands/for-programs.js";
import { generate as sampleResponses } from "./commands/generate.js";
import { inspect as dryRun } from "./commands/inspect.js";
import { type LoadModelOptions, type Model, loadModel as openModel } from "./commands/load-model.js";
import { plan as planTrees } from "./commands/plan.js";
import { report as writeReport } from "./commands/report.js";
import { score as scorePredictions } from "./commands/score.js";
import { sft as trainOnResponses } from "./commands/sft.js";
import { train as trainOnRewards } from "./commands/train.js";
import type { AnyRow } from "./scoring/task.js";
import type { Hooks } from "./util/events.js";

export type { CompareOptions, CompareResult } from "./commands/compare.js";
export type { Diagnosis, DoctorOptions } from "./commands/doctor.js";
export type { EvaluateOptions, Evaluation } from "./commands/eval.js";
export type { Exported, ExportOptions } from "./commands/export.js";
export type { GenerateOptions, Generation } from "./commands/generate.js";
export type { Inspection, InspectOptions } from "./commands/inspect.js";
export type { LoadModelOptions, Model, ModelInput, ResponseOptions } from "./commands/load-model.js";
export type { Plan, PlanOptions } from "./commands/plan.js";
export type { ReportOptions } from "./commands/report.js";
export type { ScoreOptions, Scores } from "./commands/score.js";
export type { SftOptions } from "./commands/sft.js";
export type { TrainOptions } from "./commands/train.js";
export type { WrittenMessage } from "./model/chat/message.js";
export { answerAdvantageVariance, thoughtAdvantageVariance } from "./objective/variance/formulas.js";
export { type SimulationOptions, simulateAdvantageVariance } from "./objective/variance/simulate.js";
export type { Report } from "./report/write.js";
export type { EvaluatedRow } from "./run/evaluated-rows.js";
export type { RunResult } from "./run/run-result.js";
export type { Environment, McpServer, Situation, Tool, ToolContext } from "./scoring/agents/tool.js";
export {
  defineTask,
  type Message,
  type Reward,
  type Sample,
  type Score,
  type Task,
  type TaskInput,
  type WholeSample,
} from "./scoring/task.js";
export { type ErrorCode, UserError } from "./util/errors.js";
export type { Hooks, ProgressEvent } from "./util/events.js";

/** Fine-tunes a model with GRPO-MA or plain GRPO, and writes a run folder. */
export const train = forPrograms(trainOnRewards);
/** Fine-tunes a model on written responses, and writes a run folder. */
export const sft = forPrograms(trainOnResponses);
/** Scores a model on a task's rows. */
export const evaluate = forPrograms(scoreModel);
/** Loads a model and samples responses to one message, or to each of a task's rows. */
export const generate = forPrograms(sampleResponses);
/** Scores written responses with a task's rewards. It needs no model. */
export const score = forPrograms(scorePredictions);
/** Shows what `train` would do, and writes nothing. */
export const inspect = forPrograms(dryRun);
/** Recommends K and M from a pilot. */
export const plan = forPrograms(planTrees);
/** Trains each arm with each seed, and tabulates them. */
export const compare = forPrograms(compareArms);
/** Writes the HTML report of a run or a comparison. */
export const report = forPrograms(writeReport);
/** Writes a model with the adapter merged in. */
export const exportModel = forPrograms(writeModel);
/** Checks that this machine can train. */
export const doctor = forPrograms(diagnose);

/** Loads a model, a checkpoint or a run, to generate from as often as needed. */
export async function loadModel<Row = AnyRow>(options: LoadModelOptions<Row>, hooks?: Hooks): Promise<Model> {
  const model = await forPrograms(openModel)(options, hooks);
  return { ...model, generate: forPrograms(model.generate, 2) };
}
