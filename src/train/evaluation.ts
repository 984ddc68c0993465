/** The evaluations within a run. */

import type { Metrics } from "../objective/diagnostics.js";
import { scoredResponses } from "../rollout/respond.js";
import type { EvaluatedRow } from "../run/evaluated-rows.js";
import { taskMetrics } from "../scoring/metrics.js";
import type { Inputs } from "../setup/read-inputs.js";
import { UserError } from "../util/errors.js";
import { evaluatedRows } from "./evaluated.js";
import type { Session } from "./session.js";

export function evaluatesAt(step: number, { settings, evalSets }: Inputs): boolean {
  return (
    evalSets.length > 0 && (step === 0 || step === settings.maxSteps || step % (settings.evalSteps ?? Infinity) === 0)
  );
}

export interface RunEvaluation {
  /** Of eval.jsonl. */
  line: Metrics;
  rows: (() => EvaluatedRow)[];
}

export async function evaluationAt(step: number, session: Session, inputs: Inputs): Promise<RunEvaluation> {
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
  let rows: RunEvaluation["rows"] = [];
  for (const [i, { name, prompts }] of evalSets.entries()) {
    const groups = await scoredResponses({ ...job, prompts }, inputs.scorer, 1, "eval");
    const metrics = taskMetrics(groups.flat());
    rows = rows.concat(evaluatedRows(prompts, groups, { set: name }));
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
  return { line: Object.assign({ step }, line, { step }), rows };
}
