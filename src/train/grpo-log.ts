/** What a step of GRPO writes to the logs: its metrics and its trees. */

import type { Ranks } from "../engine/distributed/ranks.js";
import { thumbnail } from "../images/decode.js";
import type { Mark } from "../images/picture.js";
import { levelNames, rolloutMetrics } from "../objective/diagnostics.js";
import type { Loss } from "../objective/loss.js";
import { varianceShare } from "../objective/shape/shared-prefixes.js";
import type { Term } from "../objective/terms.js";
import { rewardGroup, varianceComponents } from "../objective/variance/components.js";
import { byTerm, type MicroBatch } from "../policy/micro-batches.js";
import type { SamplerChat } from "../rollout/branches.js";
import { type PromptTree, responseOf } from "../rollout/responses.js";
import type { TreeShape } from "../rollout/sampler.js";
import type { SiblingSampling } from "../rollout/siblings.js";
import type { TreeNode } from "../rollout/tree.js";
import { leafPaths, levels } from "../rollout/tree.js";
import { type ExampleLine, exampleLine } from "../run/format.js";
import { blameAsync, must } from "../util/errors.js";
import { type Metrics, range, sum } from "../util/numbers.js";
import type { StepRecord } from "./method.js";

/** The report shows eight rollouts for each doubling of their count, so a run of any length keeps about a hundred. */
function isShown(rollout: number): boolean {
  return rollout % 2 ** Math.max(0, Math.floor(Math.log2(rollout)) - 3) === 0;
}

function readable({ tokens: _, logprobs: __, sequences: ___, children, ...rest }: TreeNode): Record<string, unknown> {
  return { ...rest, children: children?.map(readable) };
}

function exampleOf(step: number, { prompt, tree }: PromptTree, chat: SamplerChat): Promise<ExampleLine> {
  return blameAsync(prompt.place, async () => {
    const marks: Mark[][] = [];
    for (const path of leafPaths(tree)) {
      const { reward = null, rewards = {} } = path.at(-1) ?? {};
      const { sample } = responseOf(prompt, path, chat);
      const own = (await prompt.task.task.marks?.({ ...sample, reward, rewards })) ?? [];
      marks.push(own.filter(({ points }) => points.flat().every(Number.isFinite)));
    }
    const images = prompt.images.map(async (image) => ({
      width: image.width,
      height: image.height,
      jpeg: await thumbnail(await image.draw()),
    }));
    return exampleLine.parse({
      step,
      row: prompt.index,
      data: prompt.data,
      messages: prompt.messages,
      images: await Promise.all(images),
      truth: marks[0]?.filter(({ role }) => role === "truth"),
      marks: marks.map((own) => own.filter(({ role }) => role !== "truth")),
      tree: { children: tree.children.map(readable) },
    });
  });
}

/** The lines of rollouts.jsonl and examples.jsonl. Only the first rank writes them, so only it draws pictures. */
export async function treeLines(
  step: number,
  sampled: readonly PromptTree[],
  numIterations: number,
  chat: SamplerChat,
  { rank }: Ranks,
): Promise<Omit<StepRecord, "metrics">> {
  const [first] = sampled;
  const shows = first && rank === 0 && isShown(Math.ceil(step / numIterations));
  return {
    rollouts: sampled.map(({ prompt, tree }) => ({ step, row: prompt.index, frame: prompt.frame, tree })),
    examples: shows ? [await exampleOf(step, first, chat)] : [],
  };
}

export function treeMetrics(
  sampled: readonly PromptTree[],
  shape: TreeShape,
  siblingSampling: SiblingSampling,
): Metrics {
  const trees = sampled.map(({ tree }) => tree);
  const [thoughts = 1, answers = 1] = shape.map((siblings, level) =>
    varianceShare(
      trees.flatMap((tree) => levels(tree)[level] ?? []),
      siblings,
      siblingSampling,
    ),
  );
  const variance = varianceComponents(trees.map(rewardGroup), { thoughts, answers });
  return {
    ...rolloutMetrics(
      trees,
      sampled.map(({ prompt }) => prompt.task.sections),
    ),
    ...(variance && { "variance/between": variance.between, "variance/within": variance.within }),
  };
}

/** Sums over one micro-batch, which add up over micro-batches and ranks. */
export interface LossSums {
  loss: number;
  clipped: number;
  /** For each level of the tree, its trained tokens and the sum of their KL terms. */
  levels: { tokens: number; kl: number }[];
}

export function lossSums({ loss, kl, clipped }: Loss, batch: MicroBatch<Term>, depth: number): LossSums {
  const levels = range(depth).map(() => ({ tokens: 0, kl: 0 }));
  for (const [term, values] of byTerm(batch, kl?.numbers() ?? [])) {
    must(levels[term.level]).tokens += term.positions.length;
    must(levels[term.level]).kl += sum(values);
  }
  return { loss: loss.item(), clipped: clipped.sum().item(), levels };
}

export function lossMetrics(sums: readonly LossSums[], depth: number, hasKl: boolean): Metrics {
  const names = levelNames(depth);
  const total = (key: "loss" | "clipped"): number => sum(sums.map((part) => part[key]));
  const over = (levels: number[], key: "tokens" | "kl"): number =>
    sum(sums.flatMap((part) => levels.map((level) => must(part.levels[level])[key])));
  const every = range(names.length);
  const metrics = { loss: total("loss"), "clip_ratio/region_mean": total("clipped") / (over(every, "tokens") || 1) };
  if (!hasKl) return metrics;
  const kl = (levels: number[]): number => over(levels, "kl") / over(levels, "tokens");
  const byLevel = names.length === 1 ? [] : names.map((name, i) => [`${name}/kl`, kl([i])]);
  return { ...metrics, kl: kl(every), ...Object.fromEntries(byLevel) };
}
