/** Sampling and scoring on several ranks. Each works on its own thoughts, and all end up with every scored tree. */
import type { Ranks } from "../../engine/distributed/ranks.js";
import { ownThoughts, rankOf } from "../../engine/distributed/shares.js";
import type { Sampler } from "../../rollout/sampler.js";
import { must } from "../../util/errors.js";
import { range, sum } from "../../util/numbers.js";
import type { Stopwatch } from "../stopwatch.js";
import type { TreeScorer } from "./tree-scorer.js";

/** Its trees hold this rank's thoughts alone, until `scorerOverRanks` joins them. */
export function samplerOverRanks(sampler: Sampler, ranks: Ranks, stopwatch: Stopwatch): Sampler {
  return {
    async sample(prompts, shape) {
      const shares = ownThoughts(prompts.length, must(shape[0]), ranks);
      const own = prompts
        .map((prompt, i) => ({ ...prompt, only: must(shares[i]) }))
        .filter(({ only }) => only.length > 0);
      const trees = await stopwatch.time("sample", () => sampler.sample(own, shape));
      return prompts.map((prompt, i) => ({
        prompt,
        tree: shares[i]?.length ? must(trees.shift()).tree : { tokens: prompt.tokens, children: [] },
      }));
    },
  };
}

export function scorerOverRanks(scorer: TreeScorer, ranks: Ranks, stopwatch: Stopwatch): TreeScorer {
  return {
    async score(parts) {
      const own = parts.filter(({ tree }) => tree.children.length > 0);
      if (own.length > 0) await stopwatch.time("score", () => scorer.score(own));
      // The wait is mostly for ranks that are still sampling.
      const all = await stopwatch.time("sample", () => ranks.gather(parts.map(({ tree }) => tree.children)));
      return parts.map((part, i) => {
        const thoughts = range(sum(all.map((share) => must(share[i]).length)));
        const children = thoughts.map((k) => must(all[rankOf(i, k, parts.length, ranks.size)]?.[i]?.shift()));
        return { ...part, tree: { ...part.tree, children } };
      });
    },
  };
}
