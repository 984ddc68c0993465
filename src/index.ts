/// <reference lib="esnext.disposable" preserve="true" />
/** The library. What is exported here keeps working in every later release. */

export { type CompareOptions, type CompareResult, compare } from "./commands/compare.js";
export { type Diagnosis, type DoctorOptions, doctor } from "./commands/doctor.js";
export { type EvaluateOptions, type Evaluation, evaluate } from "./commands/eval.js";
export { type Exported, type ExportOptions, exportModel } from "./commands/export.js";
export { type GenerateOptions, type Generation, generate } from "./commands/generate.js";
export { type Inspection, type InspectOptions, inspect } from "./commands/inspect.js";
export {
  type LoadModelOptions,
  loadModel,
  type Model,
  type ModelInput,
  type ResponseOptions,
} from "./commands/load-model.js";
export { type Plan, type PlanOptions, plan } from "./commands/plan.js";
export { type ReportOptions, report } from "./commands/report.js";
export { type ScoreOptions, type Scores, score } from "./commands/score.js";
export { type ServeOptions, type Server, serve } from "./commands/serve.js";
export { type SftOptions, sft } from "./commands/sft.js";
export { type TrainOptions, train } from "./commands/train.js";
export type { WrittenMessage } from "./model/chat/message.js";
export type { FunctionCall } from "./model/chat/row-calls.js";
export {
  answerAdvantageVariance,
  type SimulationOptions,
  simulateAdvantageVariance,
  thoughtAdvantageVariance,
} from "./objective/variance/formulas.js";
export type { Report } from "./report/write.js";
export type { EvaluatedRow } from "./run/evaluated-rows.js";
export type { RunResult } from "./run/run-result.js";
export type { Environment, McpServer, Situation, Tool, ToolContext } from "./scoring/agents/tool.js";
export { defineTask } from "./scoring/define-task.js";
export { groupJudge, type JudgeOptions } from "./scoring/judge.js";
export { matchCalls } from "./scoring/match-calls.js";
export type {
  Message,
  Reward,
  RolloutCall,
  Sample,
  Score,
  Task,
} from "./scoring/task.js";
export { type ErrorCode, UserError } from "./util/errors.js";
export type { Hooks, ProgressEvent } from "./util/events.js";
