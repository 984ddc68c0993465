/** From sampled trees of one or two levels, predicts the work and the noise of a step of any shape. */
import type { SiblingSampling } from "../../rollout/siblings.js";
import { cached } from "../../util/cached.js";
import { must } from "../../util/errors.js";
import { mean, range, sum } from "../../util/numbers.js";
import { rewardGroup, sumsOf, type VarianceShares, type VarianceSums } from "../variance/components.js";
import { distinctTokensOf, varianceShare } from "./shared-prefixes.js";
import { type Branching, responseLengths, type SampledTree, type Work, workOf } from "./work.js";

/** The expected largest of so many draws from these values, which are in rising order. */
function expectedLargest(sorted: readonly number[], draws: number): number {
  const rises = sorted.map((value, i) => value - (sorted[i - 1] ?? 0));
  return sum(rises.map((rise, i) => rise && rise * (1 - (i / sorted.length) ** draws)));
}

const shapeOf = ({ tree: { children } }: SampledTree): Branching => ({
  thoughts: children.length,
  answers: children[0]?.children?.length || 1,
});

export class Forecast {
  private readonly distinctTokens: ((shape: Branching) => number)[];
  private readonly longest: (responses: number) => number;
  /** The mean work of a step of the trees as they are. */
  private readonly seen: Work;
  /** The estimates for the trees' own shapes. Scaling by these corrects for top-k and top-p, and for ragged prompts. */
  private readonly estimated: Pick<Work, "passes" | "responseTokens">;
  private readonly thoughtShare: (thoughts: number) => number;
  private readonly answerShare: (answers: number) => number;

  /** `prompts` is the number of trees in one step. */
  constructor(
    private readonly trees: readonly SampledTree[],
    private readonly prompts: number,
    sampling: SiblingSampling,
  ) {
    const size = Math.min(prompts, trees.length);
    const steps = range(Math.floor(trees.length / size)).map((i) => trees.slice(i * size, (i + 1) * size));
    const works = steps.map(workOf);
    const average = (part: keyof Work): number => mean(works.map((work) => work[part]));
    const lengths = trees.flatMap(responseLengths).sort((a, b) => a - b);
    this.longest = cached((responses) => expectedLargest(lengths, responses));
    this.distinctTokens = trees.map(({ tree }) => distinctTokensOf(tree, sampling));
    this.seen = {
      passes: average("passes"),
      promptTokens: (average("promptTokens") * prompts) / size,
      responseTokens: average("responseTokens") / size,
      responses: average("responses"),
    };
    this.estimated = {
      passes: this.longest(this.seen.responses),
      responseTokens: mean(steps.flat().map((tree, i) => must(this.distinctTokens[i])(shapeOf(tree)))),
    };
    const thoughts = trees.flatMap(({ tree }) => tree.children);
    const answers = thoughts.flatMap(({ children = [] }) => children);
    this.thoughtShare = cached((count) => varianceShare(thoughts, count, sampling));
    this.answerShare = cached((count) => varianceShare(answers, count, sampling));
  }

  work(shape: Branching): Work {
    const { seen, estimated, prompts } = this;
    const responses = prompts * shape.thoughts * shape.answers;
    const tokens = mean(this.distinctTokens.map((tokensOf) => tokensOf(shape)));
    return {
      passes: (seen.passes * this.longest(responses)) / (estimated.passes || 1),
      promptTokens: seen.promptTokens,
      responseTokens: (prompts * seen.responseTokens * tokens) / (estimated.responseTokens || 1),
      responses,
    };
  }

  shares({ thoughts, answers }: Branching): VarianceShares {
    return { thoughts: this.thoughtShare(thoughts), answers: this.answerShare(answers) };
  }

  /** Each tree's part in the estimates of the variance between and within thoughts. */
  sums(): VarianceSums[] {
    return this.trees.map((one) => sumsOf([rewardGroup(one.tree)], this.shares(shapeOf(one))));
  }
}
