/** The evaluations within a run, and the records of their rows, which `eval` makes too. */

import { type Responder, scoredResponses } from "../rollout/respond.js";
import type { EvaluatedRow } from "../run/evaluated-rows.js";
import { type ScoredSample, taskMetrics } from "../scoring/metrics.js";
import type { TaskRow } from "../scoring/rewards/call.js";
import type { Scorer } from "../scoring/rewards/scorer.js";
import type { EvaluationPrompts } from "../setup/training.js";
import { note } from "../util/events.js";
import type { Metrics } from "../util/numbers.js";

/** Each response with its row, made only when it is asked for. `groups` holds each prompt's responses. */
export function evaluatedRows(
  { name: set, prompts, trained }: EvaluationPrompts,
  groups: readonly ScoredSample[][],
  { isSampled = false } = {},
): (() => EvaluatedRow)[] {
  return groups.flatMap((group, position) =>
    group.map(
      ({ sample: { completion, answer, reward, rewards, messages: all = [], state, result } }, sample) =>
        () => {
          const { index: row, place, data, task, program, messages: ofRow } = prompts.at(position);
          // A program's prompt is what it sent before the model's first turn.
          const messages = program
            ? all.slice(
                0,
                all.findIndex(({ role }) => role === "assistant"),
              )
            : ofRow;
          const which = {
            ...(set && { set }),
            row,
            ...(isSampled && { sample }),
            ...(trained.has(row) && { trained: true as const }),
          };
          const turns = all.slice(messages.length).map((turn) => ({ ...turn }));
          const episode = task.agent && {
            turns,
            ...(state !== undefined && { state }),
            ...(result !== undefined && { result }),
          };
          return { ...which, place, data, messages, ...episode, completion, answer, reward, rewards };
        },
    ),
  );
}

export interface RunEvaluation {
  /** The line of eval.jsonl. */
  line: Metrics;
  rows: (() => EvaluatedRow)[];
  /** For each of `rows`, its scored response and a way to read its images. */
  responses: (ScoredSample & { source(): TaskRow })[];
}

/** Scores the greedy response to each row of each set. The first set's metrics also stand under their plain names. */
export async function evaluateSets(
  step: number,
  sets: readonly EvaluationPrompts[],
  greedy: Responder,
  scorer: Scorer,
): Promise<RunEvaluation> {
  const line: Metrics = {};
  let rows: RunEvaluation["rows"] = [];
  const responses: RunEvaluation["responses"] = [];
  for (const [i, set] of sets.entries()) {
    const { name, prompts, trained } = set;
    const groups = await scoredResponses(greedy, prompts, scorer, 1, "eval");
    const metrics = taskMetrics(groups.flat());
    rows = rows.concat(evaluatedRows(set, groups));
    for (const [position, group] of groups.entries())
      responses.push(...group.map((scored) => ({ ...scored, source: () => prompts.row(position) })));
    if (i === 0) Object.assign(line, metrics);
    if (name) for (const [metric, value] of Object.entries(metrics)) line[`${name}/${metric}`] = value;
    const shown = Object.entries(metrics).map(
      ([metric, value]) => `${metric} ${Number.isNaN(value) ? "-" : value.toFixed(3)}`,
    );
    const areTrained = trained.size >= prompts.count;
    const which = `${name || (areTrained ? "training" : "evaluation")} rows`;
    const seen = trained.size > 0 && (name || !areTrained) ? ` (${trained.size} of them training rows)` : "";
    greedy.notify(note(`Step ${step}, on ${prompts.count} ${which}${seen}: ${shown.join(", ")}`));
  }
  // The step stands first, and a metric of that name does not replace it.
  return { line: Object.assign({ step }, line, { step }), rows, responses };
}
