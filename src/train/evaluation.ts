/** The evaluations within a run. */
import { taskMetrics } from "../eval/metrics.js";
import { scoredResponses } from "../eval/respond.js";
import type { Metrics } from "../objective/diagnostics.js";
import { UserError } from "../util/errors.js";
import type { Inputs } from "./inputs/read-inputs.js";
import type { Session } from "./session.js";

export function evaluatesAt(step: number, { settings, evalSets }: Inputs): boolean {
  return (
    evalSets.length > 0 && (step === 0 || step === settings.maxSteps || step % (settings.evalSteps ?? Infinity) === 0)
  );
}

/** A line of eval.jsonl. */
export async function evaluationAt(step: number, session: Session, inputs: Inputs): Promise<Metrics> {
  const { settings, evalSets, notify } = inputs;
  const { ranks, signal, learner } = session;
  const { device } = learner.policy.engine;
  const job = {
    sampler: session.greedySampler(),
    vocabulary: inputs.chat,
    device,
    ranks,
    seed: settings.seed,
    notify,
    signal,
  };
  const line: Metrics = {};
  for (const [i, { name, prompts }] of evalSets.entries()) {
    const metrics = taskMetrics((await scoredResponses({ ...job, prompts }, inputs.scorer, 1, "eval")).flat());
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
  return Object.assign({ step }, line, { step });
}
