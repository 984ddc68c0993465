import { assignAdvantages, isFlat } from "../objective/advantages.js";
import { shapeChooser } from "../objective/shape/chooser.js";
import type { PromptTree } from "../rollout/responses.js";
import { leaves, type Tree } from "../rollout/tree.js";
import { present } from "../scoring/metrics.js";
import type { AnyRow, OptionsOf } from "../scoring/task.js";
import { openTrainableModel } from "../setup/model.js";
import { resolve } from "../setup/resolve.js";
import { openRows } from "../setup/rows.js";
import { prepareTraining } from "../setup/training.js";
import { FIRST_PROMPTS, warnOfFlatGroups } from "../train/flat-groups.js";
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

const hasOneReward = ({ tree }: PromptTree): boolean => isFlat(present(leaves(tree).map(({ reward }) => reward)));

/** A dry run of `train`: it samples and scores a tree, warns if there is nothing to learn from, and writes nothing. */
export function inspect<Row = AnyRow>(options: InspectOptions<Row>, hooks: Hooks = {}): Promise<Inspection> {
  return withHooks(hooks, (watched) => dryRun(options, watched));
}

async function dryRun<Row>(options: InspectOptions<Row>, hooks: WatchedHooks): Promise<Inspection> {
  const spec = await resolve("inspect", options, hooks.onProgress);
  using rows = await openRows(spec, hooks.onProgress);
  const training = await prepareTraining<"train">(spec, rows, hooks.onProgress);
  const { settings, chat, prompts } = training;
  using model = await openTrainableModel(training, grpoWorkload(settings, prompts), hooks);
  const [queue, sampler] = [new PromptQueue(prompts, settings.seed), new TreeSampler(training, model)];
  // One flat group proves little, so more prompts are tried until the rewards of one differ. A teacher needs none.
  const trees: PromptTree[] = [];
  while (trees.length < (settings.teacher ? 1 : FIRST_PROMPTS) && trees.every(hasOneReward)) {
    if (trees.length > 0)
      hooks.onProgress({ type: "progress", label: "flat groups", done: trees.length, total: FIRST_PROMPTS });
    trees.push(...(await sampler.scoredTrees(queue.take(1, 1), shapeChooser(settings).shape())));
    model.passes.images.clear();
  }
  if (!settings.teacher && trees.every(hasOneReward)) warnOfFlatGroups(trees, trees.length, training);
  const { prompt, tree } = must(trees[0]);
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
