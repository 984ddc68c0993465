/** From sampled trees of one or two levels, the work and the noise of a step of any shape. */
import type { SiblingSampling } from "../../rollout/siblings.js";
import { must } from "../../util/errors.js";
import { mean, range, sum } from "../../util/numbers.js";
import { rewardGroup, sumsOf, type VarianceShares, type VarianceSums } from "../variance/components.js";
import { type Company, companyOf, varianceShare } from "./company.js";
import { type Grown, type GrownTree, responseLengths, type Work, workOf } from "./work.js";

export interface Branching {
  thoughts: number;
  answers: number;
}

function cached<T>(compute: (count: number) => T): (count: number) => T {
  const known = new Map<number, T>();
  return (count) => known.get(count) ?? must(known.set(count, compute(count)).get(count));
}

/** The expected largest of so many draws from these values, which are in rising order. */
function expectedLargest(sorted: readonly number[], draws: number): number {
  const atMost = (rank: number): number => (rank / sorted.length) ** draws;
  return sum(sorted.map((value, i) => value * (atMost(i + 1) - atMost(i))));
}

const shapeOf = ({ tree: { children } }: GrownTree): Branching => ({
  thoughts: children.length,
  answers: children[0]?.children?.length || 1,
});

export class Forecast {
  private readonly companies = new Map<Grown, (siblings: number) => Company>();
  private readonly lengths: number[];
  /** The mean work of a step of the trees as they are. */
  private readonly seen: Work;
  /** The estimates for the trees' own shapes. Scaling by these corrects for top-k and top-p, and for ragged prompts. */
  private readonly estimated: Pick<Work, "passes" | "responseTokens">;
  private readonly thoughtShare: (thoughts: number) => number;
  private readonly answerShare: (answers: number) => number;

  /** A step has `prompts` trees. */
  constructor(
    private readonly trees: readonly GrownTree[],
    private readonly prompts: number,
    private readonly sampling: SiblingSampling,
  ) {
    const size = Math.min(prompts, trees.length);
    const steps = range(Math.floor(trees.length / size)).map((i) => trees.slice(i * size, (i + 1) * size));
    const works = steps.map(workOf);
    const average = (part: keyof Work): number => mean(works.map((work) => work[part]));
    this.lengths = trees.flatMap(responseLengths).sort((a, b) => a - b);
    this.seen = {
      passes: average("passes"),
      promptTokens: (average("promptTokens") * prompts) / size,
      responseTokens: average("responseTokens") / size,
      responses: average("responses"),
    };
    this.estimated = {
      passes: expectedLargest(this.lengths, this.seen.responses),
      responseTokens: mean(steps.flat().map((tree) => this.distinctTokens(tree, shapeOf(tree)))),
    };
    const thoughts = trees.flatMap(({ tree }) => tree.children);
    const answers = thoughts.flatMap(({ children = [] }) => children);
    this.thoughtShare = cached((count) => varianceShare(thoughts, count, sampling));
    this.answerShare = cached((count) => varianceShare(answers, count, sampling));
  }

  work(shape: Branching): Work {
    const { seen, estimated, prompts } = this;
    const responses = prompts * shape.thoughts * shape.answers;
    const tokens = mean(this.trees.map((tree) => this.distinctTokens(tree, shape)));
    return {
      passes: (seen.passes * expectedLargest(this.lengths, responses)) / (estimated.passes || 1),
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

  private company(node: Grown, siblings: number): Company {
    if (!this.companies.has(node))
      this.companies.set(
        node,
        cached((count) => companyOf(node, count, this.sampling)),
      );
    return must(this.companies.get(node))(siblings);
  }

  /** A token that c nodes share counts 1/c for each, so the sum over the sampled nodes estimates the distinct ones. */
  private distinctTokens({ tree }: GrownTree, { thoughts, answers }: Branching): number {
    const own = (node: Grown, siblings: number, above?: Company): number => {
      const { tokens } = this.company(node, siblings);
      const shared = tokens.map(({ chance, share }) => share * (above?.shareBelow(siblings * chance * share) ?? 1));
      return siblings * (sum(shared) + node.tokens.length - tokens.length);
    };
    return mean(
      tree.children.map((thought) => {
        const below = thought.children?.map((answer) => own(answer, answers, this.company(thought, thoughts)));
        return own(thought, thoughts) + (below?.length ? thoughts * mean(below) : 0);
      }),
    );
  }
}
