/**
 * Upper bounds on the pages and batch rows that a tree, or what is left of it, can still need. The scheduler reserves
 * the rows of a whole tree, but the pages of each branch only as far as its next fork.
 */
import type { Sequence } from "../model/nn/layout.js";
import type { CacheSize } from "../model/nn/pages.js";
import { must } from "../util/errors.js";
import { largest, sum } from "../util/numbers.js";
import type { Branch, TreeRequest } from "./branches.js";
import { type Stage, treeSize } from "./stages.js";

export interface Demand {
  pages: number;
  rows: number;
}

/** The most that the sampler has under way at once, except that one tree is always admitted. */
export interface SamplingLimits {
  cachedTokens: number;
  rows: number;
  /** The most prompt tokens in one forward pass. */
  prefillTokens: number;
  /** A cache of up to this many tokens stays for the next batch, with its graphs. The weights must be frozen. */
  keptTokens?: number;
}

/** The pages that the tokens fill, and one more for the partly filled page that a fork copies. */
const pagesFor = (tokens: number, pageSize: number): number => Math.ceil(tokens / pageSize) + 1;

/** The demand of a node that has `sampled` tokens of the first of these stages, with all that will grow below it. */
function demandFrom([stage, ...later]: readonly Stage[], sampled: number, pageSize: number): Demand {
  const own = pagesFor(treeSize([{ ...must(stage), reply: 0 }]).pathTokens - sampled, pageSize);
  if (later.length === 0) return { pages: own, rows: 1 };
  const [below, count] = [demandFrom(later, 0, pageSize), later[0]?.branches ?? 1];
  // Siblings share the reply that comes before them.
  const reply = later[0]?.reply ? pagesFor(later[0].reply + 1, pageSize) : 0;
  return { pages: own + reply + count * below.pages, rows: count * below.rows };
}

/** The stages that a node goes through before it forks. */
export function untilFork(stages: readonly Stage[]): readonly Stage[] {
  const fork = stages.findIndex(({ branches }, i) => i > 0 && branches);
  return fork < 0 ? stages : stages.slice(0, fork);
}

/** What the scheduler reserves for a branch. */
export function reservedForBranch({ builder, stage, inStage }: Branch, pageSize: number): Demand {
  const stages = builder.stages.slice(stage);
  const { pages } = demandFrom(untilFork(stages), inStage, pageSize);
  return { pages, rows: demandFrom(stages, inStage, pageSize).rows };
}

/** The demand of prefilling these sequences past their first `computed` tokens. Equal neighbours count once. */
export function demandOfPrefill(sequences: readonly Sequence[], computed: number, pageSize: number): Demand {
  const distinct = sequences.filter((sequence, i) => !areEqual(sequence, sequences[i - 1]));
  return { pages: sum(distinct.map(({ tokens }) => pagesFor(tokens.length - computed, pageSize))), rows: 0 };
}

function areEqual(a: Sequence, b: Sequence | undefined): boolean {
  const keys = ({ views = [] }: Sequence): string => JSON.stringify(views.map(({ key }) => key));
  return (
    a.tokens.length === b?.tokens.length && a.tokens.every((token, i) => token === b.tokens[i]) && keys(a) === keys(b)
  );
}

/** The demand of a tree on a prompt of `prompt` tokens. `roots` is how many children its root has. */
export function demandOfShape(
  stages: readonly Stage[],
  prompt: number,
  pageSize: number,
  roots = stages[0]?.branches ?? 1,
): Demand {
  const { pages, rows } = demandFrom(stages, 0, pageSize);
  return { pages: pagesFor(prompt, pageSize) + roots * pages, rows: roots * rows };
}

/** `before` is the request that is admitted just before this one. If their prompts are equal, they share its pages. */
export function demandOfTree(request: TreeRequest, pageSize: number, before?: TreeRequest): Demand {
  const { stages, tokens, only } = request;
  const isShared = before?.stages[0]?.opening === stages[0]?.opening && areEqual(request, before);
  const prompt = isShared ? 0 : tokens.length + (stages[0]?.opening?.length ?? 0);
  return demandOfShape(stages, prompt, pageSize, only?.length);
}

/** What the scheduler reserves for a tree as it starts. */
export function reservedForTree(request: TreeRequest, pageSize: number, before?: TreeRequest): Demand {
  const { pages } = demandOfTree({ ...request, stages: untilFork(request.stages) }, pageSize, before);
  return { pages, rows: demandOfTree(request, pageSize).rows };
}

/** A cache for all these requests at once, or else for as many as the limits allow, and at least for the largest. */
export function cacheSizeFor(requests: readonly TreeRequest[], limits: SamplingLimits, pageSize: number): CacheSize {
  const demands = requests.map((request, i) => demandOfTree(request, pageSize, requests[i - 1]));
  const alone = requests.map((request) => demandOfTree(request, pageSize));
  const within = (limit: number, part: keyof Demand): number =>
    Math.max(largest(alone.map((one) => one[part])), Math.min(Math.floor(limit), sum(demands.map((one) => one[part]))));
  return { pageSize, pages: within(limits.cachedTokens / pageSize, "pages"), sequences: within(limits.rows, "rows") };
}
