/** Samples and scores a step's trees. Each rank works on its own thoughts, and all end up with every scored tree. */

import type { ObjectiveSettings, ResponseSettings, SamplingSettings } from "../config/schema.js";
import { ownThoughts, rankOf } from "../engine/distributed/shares.js";
import { penaliseLength } from "../objective/advantages.js";
import type { Workload } from "../policy/memory/pass-size.js";
import type { SamplerChat } from "../rollout/branches.js";
import { type Prompts, type PromptTree, responsesOf, scoreTrees } from "../rollout/responses.js";
import type { SampleRequest, TreeShape } from "../rollout/sampler.js";
import { largestShape, limitsOf, stagesOf, treeSize } from "../rollout/stages.js";
import { childrenUnder, commonStart } from "../rollout/tree.js";
import type { Scorer } from "../scoring/rewards/scorer.js";
import type { TrainableModel } from "../setup/model.js";
import type { HeldAdapter } from "../setup/vllm.js";
import { must } from "../util/errors.js";
import { unlessAborted } from "../util/event-loop.js";
import type { Notify } from "../util/events.js";
import { largest, range, sum } from "../util/numbers.js";

export interface TreeSource {
  settings: ObjectiveSettings & ResponseSettings & SamplingSettings;
  /** The length of the run, which Python rewards are told. */
  steps: number;
  chat: SamplerChat;
  notify: Notify;
  scorer: Pick<Scorer, "score"> & Partial<Pick<Scorer, "begin" | "needsWholeGroups">>;
}

export class TreeSampler {
  constructor(
    private readonly source: TreeSource,
    private readonly model: Pick<TrainableModel, "ranks" | "signal" | "sampler" | "memory" | "passes">,
  ) {}

  /** How many ranks sample. Ranks beyond one a prompt would divide its thoughts, and group rewards need them together. */
  private samplingRanks(prompts: number): number {
    const { size } = this.model.ranks;
    return this.source.scorer.needsWholeGroups ? Math.min(size, prompts) : size;
  }

  /** Samples this rank's part of each prompt's tree. A tree goes to its rewards as soon as it is whole, while others decode. */
  async sample<P extends SampleRequest>(
    prompts: readonly P[],
    shape: TreeShape,
    held?: HeldAdapter,
  ): Promise<PromptTree<P>[]> {
    const { settings, scorer, chat, notify } = this.source;
    const { sampler, ranks, signal, memory, passes } = this.model;
    const shares = ownThoughts(prompts.length, must(shape[0]), {
      rank: ranks.rank,
      size: this.samplingRanks(prompts.length),
    });
    const own = prompts
      .map((prompt, i) => ({ ...prompt, only: must(shares[i]) }))
      .filter(({ only }) => only.length > 0);
    const trees = await sampler.sample(own, shape, {
      sampling: settings,
      signal: held?.signal ?? signal,
      adapter: held?.adapter,
      notify,
      memory: memory.sampling,
      images: passes.images,
      onTree: (tree) => scorer.begin?.(responsesOf(tree, chat)),
    });
    return prompts.map((prompt, i) => {
      const part = shares[i]?.length ? must(trees.shift()) : undefined;
      if (!part) return { prompt, tree: { tokens: prompt.tokens, children: [] } };
      return { prompt: prompt.program ? { ...prompt, messages: part.prompt.messages } : prompt, tree: part.tree };
    });
  }

  /** Writes a reward into each leaf: the task's, and the length penalty if there is one. */
  async score(parts: readonly PromptTree[], step: number): Promise<void> {
    const { settings, steps, scorer, chat } = this.source;
    const own = parts.filter(({ tree }) => tree.children.length > 0);
    if (own.length === 0) return;
    const progress = { global_step: step - 1, max_steps: steps };
    await unlessAborted(
      scoreTrees(own, chat, (responses) => scorer.score(responses, { progress })),
      this.model.signal,
    );
    if (settings.softPunishCache === 0) return;
    for (const { prompt, tree } of own)
      penaliseLength(tree, sum(limitsOf(prompt.task, settings)), settings.softPunishCache);
  }

  /** Joins the ranks' parts into whole trees. A tree counts as sampled by the oldest weights among its parts. */
  async gather<T extends PromptTree>(parts: readonly T[]): Promise<T[]> {
    const [{ ranks }, size] = [this.model, this.samplingRanks(parts.length)];
    const all = await ranks.gather(
      parts.map(({ prompt, tree }) => ({
        children: tree.children,
        policyVersion: tree.policyVersion,
        // A program's first prompt is known only to the ranks that ran it, and may differ between them.
        opening: prompt.program && { tokens: tree.tokens, messages: prompt.messages },
      })),
    );
    return parts.map((part, i) => {
      const shares = all.map((share) => must(share[i]));
      const openings = shares.flatMap(({ children, opening }) => (opening && children.length > 0 ? [opening] : []));
      const tokens = part.prompt.program ? commonStart(openings.map((one) => one.tokens)) : part.tree.tokens;
      const byRank = shares.map(({ children, opening }) =>
        childrenUnder({ tokens: opening?.tokens ?? tokens, children }, tokens.length),
      );
      const thoughts = range(byRank.flat().length);
      const children = thoughts.map((k) => must(byRank[rankOf(i, k, parts.length, size)]?.shift()));
      const prompt = openings[0] ? { ...part.prompt, tokens, messages: openings[0].messages } : part.prompt;
      const policyVersion = Math.min(...shares.map((share) => share.policyVersion ?? Infinity));
      const tree = { tokens, children };
      return { ...part, prompt, tree: Number.isFinite(policyVersion) ? { ...tree, policyVersion } : tree };
    });
  }

  /** Samples, scores and gathers, for a dry run that does not time the three. */
  async scoredTrees<P extends SampleRequest>(prompts: readonly P[], shape: TreeShape): Promise<PromptTree<P>[]> {
    const parts = await this.sample(prompts, shape);
    await this.score(parts, 1);
    return this.gather(parts);
  }
}

/** The most memory and tokens that a step of GRPO on these prompts can take. */
export function grpoWorkload(settings: ObjectiveSettings & ResponseSettings, prompts: Prompts): Workload {
  const shape = largestShape(settings);
  const sizes = prompts.sections.map((sections) =>
    treeSize(stagesOf({ sections, agent: prompts.agent }, settings, shape)),
  );
  return {
    needsReference: settings.beta > 0,
    shape,
    pathTokens: prompts.longest + largest(sizes.map((size) => size.pathTokens)),
    treeTokens: prompts.longest + largest(sizes.map((size) => size.tokens)),
  };
}
