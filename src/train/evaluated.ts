import type { EvaluatedRow } from "../run/evaluated-rows.js";
import type { Scored } from "../scoring/metrics.js";
import type { Prompts } from "../setup/encode.js";

/** Each response with its row, made when it is asked for. `groups` holds each prompt's responses. */
export function evaluatedRows(
  prompts: Prompts,
  groups: readonly Scored[][],
  { set, isSampled = false }: { set?: string; isSampled?: boolean } = {},
): (() => EvaluatedRow)[] {
  return groups.flatMap((group, position) =>
    group.map(({ sample: { completion, answer, reward, rewards, messages: all = [] } }, sample) => () => {
      const { index: row, place, data, messages, task } = prompts.row(position);
      const which = { ...(set && { set }), row, ...(isSampled && { sample }) };
      const episode = task.agent && { turns: all.slice(messages.length).map((turn) => ({ ...turn })) };
      return { ...which, place, data, messages, ...episode, completion, answer, reward, rewards };
    }),
  );
}
