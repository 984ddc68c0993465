/** The most that a tree, or what is left of it, can still ask of the sampler. Admitting by this, it never runs out. */
import type { Sequence } from "../model/nn/layout.js";
import { must } from "../util/errors.js";
import type { Branch, TreeRequest } from "./branches.js";
import { type Stage, treeSize } from "./stages.js";

export interface Demand {
  pages: number;
  rows: number;
}

/** One more than the tokens fill, for the copy of a page that a fork takes. */
const pagesFor = (tokens: number, pageSize: number): number => Math.ceil(tokens / pageSize) + 1;

/** Of one node that has `sampled` tokens of the first stage, and of all below it. */
function demandFrom([stage, ...later]: readonly Stage[], sampled: number, pageSize: number): Demand {
  const own = pagesFor(treeSize([{ ...must(stage), reply: 0 }]).pathTokens - sampled, pageSize);
  if (later.length === 0) return { pages: own, rows: 1 };
  const [below, count] = [demandFrom(later, 0, pageSize), later[0]?.branches ?? 1];
  // Siblings read the reply before them once.
  const reply = later[0]?.reply ? pagesFor(later[0].reply + 1, pageSize) : 0;
  return { pages: own + reply + count * below.pages, rows: count * below.rows };
}

export function demandOfBranch({ builder, stage, inStage }: Branch, pageSize: number): Demand {
  return demandFrom(builder.stages.slice(stage), inStage, pageSize);
}

/** Of the tokens after the first `read` of some sequences. Neighbours that are alike are read as one. */
export function demandOfReading(sequences: readonly Sequence[], read: number, pageSize: number): Demand {
  const distinct = sequences.filter((sequence, i) => !areAlike(sequence, sequences[i - 1]));
  return {
    pages: distinct.reduce((total, { tokens }) => total + pagesFor(tokens.length - read, pageSize), 0),
    rows: 0,
  };
}

function areAlike(a: Sequence, b: Sequence | undefined): boolean {
  const keys = ({ views = [] }: Sequence): string => JSON.stringify(views.map(({ key }) => key));
  return (
    a.tokens.length === b?.tokens.length && a.tokens.every((token, i) => token === b.tokens[i]) && keys(a) === keys(b)
  );
}

/** Of a tree on a prompt of so many tokens. `roots` is how many children of the root it has. */
export function demandOfShape(
  stages: readonly Stage[],
  prompt: number,
  pageSize: number,
  roots = stages[0]?.branches ?? 1,
): Demand {
  const { pages, rows } = demandFrom(stages, 0, pageSize);
  return { pages: pagesFor(prompt, pageSize) + roots * pages, rows: roots * rows };
}

/** `before` is the request that starts just before it, whose prompt it shares if they are alike. */
export function demandOfTree(request: TreeRequest, pageSize: number, before?: TreeRequest): Demand {
  const { stages, tokens, only } = request;
  const isShared = before?.stages[0]?.opening === stages[0]?.opening && areAlike(request, before);
  return demandOfShape(
    stages,
    isShared ? 0 : tokens.length + (stages[0]?.opening?.length ?? 0),
    pageSize,
    only?.length,
  );
}
