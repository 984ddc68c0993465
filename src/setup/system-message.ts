/** The system message that a run's model has learnt to follow. It may come from a setting, the task or the rows. */

import type { Prompts } from "../rollout/responses.js";
import type { RunConfig } from "../run/format.js";
import { must } from "../util/errors.js";
import { range } from "../util/numbers.js";
import type { Spec } from "./resolve.js";

const MOST_ROWS = 256;

/** The system message of prompts spread over the data, for a run's config. Null if any has none, or another. */
export function sharedSystemPrompt(prompts: Prompts): string | null {
  const count = Math.min(prompts.count, MOST_ROWS);
  const [first = null, ...others] = range(count).map((i) => {
    const [head] = prompts.row(Math.floor((i * prompts.count) / count)).messages;
    return head?.role === "system" ? head.content : null;
  });
  return others.every((other) => other === first) ? first : null;
}

/** Null if the run's prompts shared none, and undefined if its config does not say. */
export function trainedSystemPrompt({
  sharedSystemPrompt: shared,
  systemPrompt,
}: RunConfig): string | null | undefined {
  return (shared ?? systemPrompt ?? shared) as string | null | undefined;
}

/** The system message for a conversation that has none: that of the model's run, unless another task is named. */
export function defaultSystemPrompt({ settings, tasks, source }: Spec<"generate" | "loadModel">): string | undefined {
  const task = must(tasks.named);
  const run = source?.config;
  const keepsTask = run && (run.task === task.name || run.task === settings.task);
  return settings.systemPrompt ?? (keepsTask ? trainedSystemPrompt(run) : undefined) ?? task.task.system;
}
