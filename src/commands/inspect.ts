import { randomUUID } from "node:crypto";
import { warnOfIgnored } from "../config/ignored.js";
import { resolveSettings } from "../config/resolve.js";
import type { SettingsInput } from "../config/schema.js";
import { withAdvantages } from "../objective/advantages.js";
import type { Tree } from "../rollout/tree.js";
import type { AnyRow, TaskInput } from "../scoring/task.js";
import { readInputs } from "../setup/read-inputs.js";
import { withTaskName } from "../setup/workspace.js";
import { grpoWorkload } from "../train/grpo/grpo.js";
import { PromptQueue } from "../train/grpo/prompt-queue.js";
import { shapeChooser } from "../train/grpo/shape-chooser.js";
import { treeScorer } from "../train/grpo/tree-scorer.js";
import { Session } from "../train/session.js";
import { must } from "../util/errors.js";
import { type Hooks, withHooks } from "../util/events.js";

export type InspectOptions<Row = AnyRow> = Omit<SettingsInput<"inspect">, "task"> & { task?: string | TaskInput<Row> };

export interface Inspection {
  /** Rows read, and those of them that would be trained on. */
  rows: { read: number; trained: number };
  /** The first few, as their task sees them. */
  examples: { place: string; task: string; row: unknown }[];
  steps: number;
  /** The first that training would take. */
  prompt: { place: string; text: string; tokens: number };
  stops: { id: number; text: string }[];
  /** As in rollouts.jsonl. */
  tree: Tree;
  /** Estimates in bytes, for responses that reach their limits. */
  memory: { weights: number; peak: number; budget: number; recompute: boolean };
}

/** A dry run of `train`: it samples and scores one tree, and writes nothing. */
export function inspect<Row = AnyRow>(options: InspectOptions<Row>, hooks: Hooks = {}): Promise<Inspection> {
  return withHooks(hooks, (watched) => dryRun(options, watched));
}

async function dryRun<Row>(options: InspectOptions<Row>, hooks: Hooks): Promise<Inspection> {
  resolveSettings("inspect", withTaskName(options));
  using inputs = await readInputs("train", { ...options, out: randomUUID(), resume: false }, hooks);
  warnOfIgnored(options, inputs.settings, hooks.onProgress);
  const { rows, chat, settings } = inputs;
  using session = await Session.open(inputs, grpoWorkload(inputs));
  const shape = shapeChooser(settings).shape();
  const trees = await session
    .sampler(settings)
    .sample(new PromptQueue(inputs.prompts, settings.seed).take(1, 1), shape);
  const [scored] = await treeScorer(inputs, 1, session.signal).score(trees);
  const { prompt, tree } = withAdvantages(must(scored), settings);
  const examples = rows.indices.slice(0, 3).map((index) => rows.dataset.row(index));
  return {
    rows: { read: rows.dataset.count, trained: inputs.prompts.count },
    examples: examples.map(({ place, task, row }) => ({ place, task: task.name, row })),
    steps: settings.maxSteps,
    prompt: { place: prompt.place, text: chat.tokenizer.decode(prompt.tokens), tokens: prompt.tokens.length },
    stops: chat.stopIds.map((id) => ({ id, text: chat.tokenizer.decode([id]) })),
    tree,
    memory: session.memory.estimate,
  };
}
