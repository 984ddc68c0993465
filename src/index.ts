/** The library. What is exported here keeps working in every later release. */

export { type CompareOptions, type CompareResult, compare } from "./commands/compare.js";
export { type EvaluateOptions, type Evaluation, evaluate } from "./commands/eval.js";
export { type ExportOptions, exportModel } from "./commands/export.js";
export { type GenerateOptions, type Generation, generate } from "./commands/generate.js";
export { type Inspection, type InspectOptions, inspect } from "./commands/inspect.js";
export { type Plan, type PlanOptions, plan } from "./commands/plan.js";
export { type ReportOptions, report } from "./commands/report.js";
export { type ScoreOptions, type Scores, score } from "./commands/score.js";
export { type SftOptions, sft } from "./commands/sft.js";
export { type TrainOptions, train } from "./commands/train.js";
export { answerAdvantageVariance, thoughtAdvantageVariance } from "./objective/variance/formulas.js";
export { simulateAdvantageVariance } from "./objective/variance/simulate.js";
export type { Report } from "./report/write.js";
export { defineTask, type Message, type Reward, type Sample, type Score, type Task } from "./tasks/task.js";
export type { RunResult } from "./train/recorder.js";
export { UserError } from "./util/errors.js";
export type { Hooks, ProgressEvent } from "./util/events.js";
