/// <reference lib="esnext.disposable" preserve="true" />
/** The library. What is exported here keeps working in every later release. */

export { compare } from "./commands/compare.js";
export { doctor } from "./commands/doctor.js";
export { evaluate } from "./commands/eval.js";
export { exportModel } from "./commands/export.js";
export { generate } from "./commands/generate.js";
export { inspect } from "./commands/inspect.js";
export { loadModel } from "./commands/load-model.js";
export { plan } from "./commands/plan.js";
export { report } from "./commands/report.js";
export { score } from "./commands/score.js";
export { serve } from "./commands/serve.js";
export { sft } from "./commands/sft.js";
export { train } from "./commands/train.js";
export type { WrittenMessage } from "./model/chat/message.js";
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
export {
  defineTask,
  type Message,
  type Reward,
  type RolloutCall,
  type Sample,
  type Score,
  type Task,
} from "./scoring/task.js";
export { type ErrorCode, UserError } from "./util/errors.js";
export type { Hooks, ProgressEvent } from "./util/events.js";
