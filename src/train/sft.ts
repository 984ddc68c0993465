/** Supervised fine-tuning: trees of one written branch, and the mean cross-entropy over a step's response tokens. */
import { blame, must, UserError } from "../base/errors.js";
import { type Hooks, silent } from "../base/events.js";
import { largest, range, sum } from "../base/numbers.js";
import type { SettingsInput } from "../config/schema.js";
import { encodePrompt } from "../load/prompts.js";
import type { Scored } from "../objective/terms.js";
import type { Prompt } from "../rollout/responses.js";
import { opening } from "../tasks/format.js";
import { toMessages } from "../tasks/messages.js";
import type { AnyRow, Task } from "../tasks/task.js";
import { type Inputs, readInputs } from "./inputs.js";
import { fit, type RunResult } from "./loop.js";
import { DataOrder } from "./schedule.js";

export type SftOptions<Row = AnyRow> = Omit<SettingsInput<"sft">, "task"> & { task?: string | Task<Row> };

function responseText({ data, row, task, started, place }: Prompt): string {
  const written = data.completion;
  const own = Array.isArray(written) ? blame(place, () => toMessages(written)).at(-1)?.content : written;
  const text: unknown = own ?? blame(place, () => task.task.demonstration?.(row));
  if (typeof text !== "string") {
    throw new UserError(`${place}: sft needs a "completion" string in the row, or a task with a demonstration.`);
  }
  const [tag, trimmed] = [started.trim(), text.trimStart()];
  return tag && trimmed.startsWith(tag) ? trimmed.slice(tag.length).trimStart() : text;
}

function example(prompt: Prompt, text: string, { chat, settings, stored }: Inputs): Scored {
  const { sections } = prompt.task;
  // Guided sampling writes each opening tag by itself, so the model is taught those same tokens.
  const pieces = settings.tags === "guided" ? text.split(new RegExp(`(${sections.map(opening).join("|")})`)) : [text];
  const response = pieces.flatMap((piece) => chat.tokenizer.encodeQuoted((quote) => quote(piece)));
  const tokens = [...prompt.tokens, ...response, ...chat.stopIds.slice(0, 1)];
  const { context } = stored.files.architecture;
  if (tokens.length > context) {
    throw new UserError(
      `${prompt.place}: prompt and completion have ${tokens.length} tokens, over the model's ${context}.`,
    );
  }
  if (tokens.length === prompt.tokens.length) throw new UserError(`${prompt.place}: the completion is empty.`);
  return { tokens, positions: range(tokens.length - prompt.tokens.length, prompt.tokens.length) };
}

/** Teaches a model each row's `completion`, the task's demonstration or a run's successes, and writes a run folder. */
export async function sft<Row = AnyRow>(options: SftOptions<Row>, hooks: Hooks = {}): Promise<RunResult> {
  using inputs = await readInputs("sft", options, hooks.onProgress ?? silent);
  const { prompts, successes, rows, chat, settings } = inputs;
  const examples =
    successes?.map(({ row, text }) => example(encodePrompt(rows.dataset.row(row), chat), text, inputs)) ??
    range(prompts.count).map((position) => {
      const prompt = prompts.at(position);
      return example(prompt, responseText(prompt), inputs);
    });
  const [order, size] = [new DataOrder(examples, settings.seed), settings.promptsPerStep];
  const longest = largest(examples.map(({ tokens }) => tokens.length));
  return await fit(inputs, { needsReference: false, pathTokens: longest, treeTokens: longest }, (session, progress) => {
    let tokens = Number(progress?.tokens ?? 0);
    return {
      progress: () => ({ tokens }),
      async gradient(step) {
        const trees = order.take((step - 1) * size, size).map(({ item }) => [item]);
        const count = sum(trees.map(([item]) => must(item).positions.length));
        let total = 0;
        await session.accumulate(step, session.batches(trees), 1, (logProbs, batch) => {
          const loss = logProbs.sum().div(-count);
          total += loss.item();
          tokens += batch.layout.tokens.length;
          return loss;
        });
        return { metrics: { loss: total, epoch: (step * size) / examples.length, num_tokens: tokens }, rollouts: [] };
      },
    };
  });
}
