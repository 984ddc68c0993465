import { assignAdvantages } from "../objective/advantages.js";
import { shapeChooser } from "../objective/shape/chooser.js";
import type { Tree } from "../rollout/tree.js";
import type { AnyRow, OptionsOf } from "../scoring/task.js";
import { openTrainableModel } from "../setup/model.js";
import { resolve } from "../setup/resolve.js";
import { openRows } from "../setup/rows.js";
import { prepareTraining } from "../setup/training.js";
import { PromptQueue } from "../train/schedule.js";
import { grpoWorkload, TreeSampler } from "../train/tree-sampling.js";
import { must } from "../util/errors.js";
import { type Hooks, type WatchedHooks, withHooks } from "../util/events.js";

export type InspectOptions<Row = AnyRow> = OptionsOf<"inspect", Row>;

export interface Inspection {
  /** Rows read, and those of them that would be trained on. */
  rows: { read: number; trained: number };
  /** The first few rows, as their task sees them. */
  examples: { place: string; task: string; row: unknown }[];
  steps: number;
  /** The first prompt that training would take. */
  prompt: { place: string; text: string; tokens: number };
  stops: { id: number; text: string }[];
  /** That prompt's scored tree, in the form of rollouts.jsonl. */
  tree: Tree;
  /** Estimates in bytes, for responses that reach their limits. */
  memory: { weights: number; peak: number; budget: number; recompute: boolean };
}

/** A dry run of `train`: it samples and scores one tree, and writes nothing. */
export function inspect<Row = AnyRow>(options: InspectOptions<Row>, hooks: Hooks = {}): Promise<Inspection> {
  return withHooks(hooks, (watched) => dryRun(options, watched));
}

async function dryRun<Row>(options: InspectOptions<Row>, hooks: WatchedHooks): Promise<Inspection> {
  const spec = await resolve("inspect", options, hooks.onProgress);
  using rows = await openRows(spec, hooks.onProgress);
  const training = await prepareTraining<"train">(spec, rows, hooks.onProgress);
  const { settings, chat, prompts } = training;
  using model = await openTrainableModel(training, grpoWorkload(settings, prompts), hooks);
  const first = new PromptQueue(prompts, settings.seed).take(1, 1);
  const { prompt, tree } = must(
    (await new TreeSampler(training, model).scoredTrees(first, shapeChooser(settings).shape()))[0],
  );
  assignAdvantages(tree, settings);
  const { dataset, indices } = must(rows.main);
  const examples = indices.slice(0, 3).map((index) => dataset.row(index));
  return {
    rows: { read: dataset.count, trained: prompts.count },
    examples: examples.map(({ place, task, row }) => ({ place, task: task.name, row })),
    steps: training.steps,
    prompt: { place: prompt.place, text: chat.tokenizer.decode(prompt.tokens), tokens: prompt.tokens.length },
    stops: chat.stopIds.map((id) => ({ id, text: chat.tokenizer.decode([id]) })),
    tree,
    memory: model.memory.estimate,
  };
}
