/** A rollout's metrics, under TRL's names where TRL has them. */

import { leafPaths, leaves, levels, sampledCount, type Tree, type TreeNode } from "../rollout/tree.js";
import { accuracyOf, present, rewardNames } from "../scoring/metrics.js";
import { closing } from "../scoring/sections.js";
import type { Score } from "../scoring/task.js";
import { must } from "../util/errors.js";
import { deviation, type Metrics, mean, range, sum } from "../util/numbers.js";
import { isFlat } from "./advantages.js";

/** Names the levels of a tree: "thoughts", "level2" and so on, and last "answers". */
export function levelNames(count: number): string[] {
  return range(count, 1).map((level) => (level === count ? "answers" : level === 1 ? "thoughts" : `level${level}`));
}

const share = <T>(items: readonly T[], holds: (item: T) => boolean): number =>
  items.filter(holds).length / items.length;

function entropyOf(nodes: readonly TreeNode[]): number {
  return sum(nodes.map((node) => node.entropy * sampledCount(node))) / sum(nodes.map(sampledCount));
}

/** In a deeper tree a thought may go on for several levels; this follows the first branch down to the answers. */
function thoughtText({ text, children: [first] = [] }: TreeNode): string {
  return text + (first?.children ? thoughtText(first) : "");
}

function rewardMetrics(groups: readonly Score[][]): Metrics {
  const totals = groups.map((group) => present(group.map((score) => score.reward)));
  const metrics: Metrics = {
    reward: mean(totals.flat()),
    reward_std: deviation(totals.flat()),
    frac_reward_zero_std: share(totals, isFlat),
    no_zero_rate: share(groups, (group) => sum(present(group.map(accuracyOf))) > 0),
  };
  for (const name of rewardNames(groups.flat())) {
    const values = present(groups.flat().map((score) => score.rewards[name]));
    metrics[`rewards/${name}/mean`] = mean(values);
    metrics[`rewards/${name}/std`] = deviation(values);
  }
  return metrics;
}

/** The means are over episodes, so a turn that siblings share counts for each, as it does in a flat trainer. */
function episodeMetrics(responses: readonly TreeNode[][]): Metrics {
  const messages = responses.flat().flatMap((node) => node.messages ?? []);
  if (messages.length === 0) return {};
  const results = messages.filter(({ role }) => role === "tool");
  return {
    "turns/mean": messages.filter(({ role }) => role === "assistant").length / responses.length,
    "tools/call_frequency": results.length / responses.length,
    "tools/failure_frequency": share(results, (result) => result.is_error === true) || 0,
  };
}

/** The metrics of trees that have their rewards and advantages. `sections` has each tree's tags. */
export function rolloutMetrics(trees: readonly Tree[], sections: readonly (readonly string[])[]): Metrics {
  const responses = trees.flatMap(leafPaths);
  const metrics: Metrics = {
    ...rewardMetrics(trees.map((tree) => leaves(tree) as Score[])),
    entropy: entropyOf(trees.flatMap(levels).flat()),
    "completions/mean_length": mean(responses.map((path) => sum(path.map(sampledCount)))),
    "completions/clipped_ratio": share(responses, (path) => path.at(-1)?.finish === "length"),
    ...episodeMetrics(responses),
  };
  const unclosed = trees.flatMap((tree, i) => {
    const [thought, answer] = must(sections[i]);
    return thought && answer
      ? tree.children.map((node) => node.forcedClose ?? !thoughtText(node).includes(closing(thought)))
      : [];
  });
  if (unclosed.length > 0) metrics["thoughts/unclosed_ratio"] = share(unclosed, Boolean);
  // In a mix, the trees of a task with no tags have one level.
  const split = trees.filter((tree) => tree.children[0]?.children !== undefined);
  if (split.length === 0) return metrics;
  const branched = split.flatMap(leafPaths);
  metrics.inconsistency_rate = share(branched, (path) => must(path[0]).advantage * must(path.at(-1)).advantage < 0);
  for (const [depth, name] of levelNames(must(branched[0]).length).entries()) {
    const nodes = split.flatMap((tree) => levels(tree)[depth] ?? []);
    metrics[`${name}/mean_length`] = mean(nodes.map(sampledCount));
    metrics[`${name}/entropy`] = entropyOf(nodes);
  }
  return metrics;
}
