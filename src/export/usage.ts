/** How a model was prompted in training. Its export keeps that, except for text that comes from the rows. */
import { storedSettings } from "../config/options.js";
import type { Settings } from "../config/schema.js";
import { History } from "../report/history.js";
import { type StoredTree, sampledTrees } from "../report/sampled-trees.js";
import type { Prompts } from "../rollout/responses.js";
import type { RunConfig } from "../run/format.js";
import type { RunFolder } from "../run/run-folder.js";
import { tasksOf } from "../setup/resolve.js";
import { trainedSystemPrompt } from "../setup/system-message.js";
import { phraseOf } from "../util/errors.js";
import { type Notify, warning } from "../util/events.js";
import type { JsonObject } from "../util/files.js";
import { largest } from "../util/numbers.js";
import { option, phrase } from "../util/phrase.js";

export interface Usage {
  systemPrompt: string | undefined;
  /** Variables of the chat template. */
  kwargs: JsonObject;
  /** The names of the tools that the model was trained with. The list is empty if they differ from row to row. */
  tools?: string[];
  /** The most tokens in any conversation of the run's records. */
  longestConversation?: number;
  /** The run that made the model, with its settings, if a run did. */
  run?: { folder: RunFolder; settings: JsonObject; step: number };
}

/** A row of the same shape in which every text and number is another. */
function altered(value: unknown): unknown {
  if (typeof value === "string") return value === "1" ? "2" : "1";
  if (typeof value === "number") return value + 1;
  if (Array.isArray(value)) return value.map(altered);
  if (!value || Object.getPrototypeOf(value) !== Object.prototype) return value;
  return Object.fromEntries(Object.entries(value).map(([name, item]) => [name, altered(item)]));
}

/**
 * Whether the first prompt's system message depends on its row. A message that the task's `prompt` writes is the task's
 * own if `prompt` also writes it for a row with other values. Where that cannot be tried, it counts as the row's.
 */
export function isSystemPromptFromRows(prompts: Prompts, { systemPrompt }: { systemPrompt?: string }): boolean {
  const { messages, row, task } = prompts.row(0);
  const [first] = messages;
  if (first?.role !== "system" || [systemPrompt, task.task.system].includes(first.content)) return false;
  try {
    const [head] = [task.task.prompt?.(altered(row) as typeof row)].flat() as { content?: unknown }[];
    return head?.content !== first.content;
  } catch {
    return true;
  }
}

async function systemOfTask(settings: JsonObject, notify: Notify): Promise<string | undefined> {
  try {
    return (await tasksOf(settings.task as string | undefined, settings)).named?.task.system;
  } catch (error) {
    const message = phrase`The run's task does not load. If it had a system prompt, pass ${option("systemPrompt")}.
        ${phraseOf(error)}`;
    notify(warning(message));
    return undefined;
  }
}

/** The run's system prompt, if it is known to come from a setting or from the task. Rows may be private. */
async function publicSystemPrompt(config: RunConfig, notify: Notify): Promise<string | undefined> {
  const trained = trainedSystemPrompt(config);
  if (trained === null) return undefined;
  const { systemPrompt, systemPromptIsFromRows, data } = config;
  // A run with no `data` has rows that its task generated.
  if (trained !== undefined && (trained === systemPrompt || systemPromptIsFromRows === false || data === undefined))
    return trained;
  const ofTask = systemPromptIsFromRows ? undefined : await systemOfTask(storedSettings(config), notify);
  if (trained === undefined || trained === ofTask) return ofTask;
  notify(
    warning(phrase`The run's system message may be text of its rows, so the export leaves it out. To put it in, pass it as
        ${option("systemPrompt")}. It is \`sharedSystemPrompt\` in the run's config.json.`),
  );
  return undefined;
}

/** A program names its tools only in its calls. A name that some prompts lack may be text of a row, and is left out. */
function toolsOf({ toolNames }: RunConfig, trees: readonly StoredTree[], history: History): string[] | undefined {
  const offered = trees.map(({ tree }) => tree.children.flatMap((node) => node.tools ?? []));
  const names = [...new Set(offered.flat())];
  if (names.length > 0) return names.filter((name) => offered.every((some) => some.includes(name)));
  return toolNames ?? (history.metric("tools/call_frequency").y.some(Boolean) ? [] : undefined);
}

type StoredNode = Pick<StoredTree["tree"]["children"][number], "tokens" | "children" | "sequences">;

function longestUnder(node: StoredNode, above = 0): number {
  const end = above + node.tokens.length;
  const [children, sequences] = [node.children ?? [], node.sequences ?? []];
  return largest([
    end,
    ...children.map((child) => longestUnder(child, end)),
    ...sequences.map((one) => one.tokens.length),
  ]);
}

/** `sft` stores no trees, so the mean length of the rows in its longest step stands in for the longest row. */
function longestConversation(config: RunConfig, trees: readonly StoredTree[], history: History): number {
  if (config.command === "train") return largest([0, ...trees.map(({ tree }) => longestUnder(tree))]);
  const steps = history.metric("num_tokens").y.map((total, i, totals) => total - (totals[i - 1] ?? 0));
  return Math.ceil(largest([0, ...steps]) / Number(config.promptsPerStep));
}

export async function usageOf(
  asked: Settings<"export">,
  checkpoint: { folder: RunFolder; step: number } | undefined,
  notify: Notify,
): Promise<Usage> {
  const config = checkpoint?.folder.config();
  if (!checkpoint || !config) return { systemPrompt: asked.systemPrompt, kwargs: asked.chatTemplateKwargs ?? {} };
  const settings = storedSettings(config);
  const skipsThought = settings.think === false;
  const [trees, history] = [sampledTrees(checkpoint.folder.path, () => {}), new History(checkpoint.folder.path)];
  return {
    tools: toolsOf(config, trees, history),
    longestConversation: longestConversation(config, trees, history),
    systemPrompt: asked.systemPrompt ?? (await publicSystemPrompt(config, notify)),
    kwargs: {
      ...(skipsThought && { enable_thinking: false }),
      ...(settings.chatTemplateKwargs as JsonObject | undefined),
      ...asked.chatTemplateKwargs,
    },
    run: { ...checkpoint, settings },
  };
}
