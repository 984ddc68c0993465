/** From one sampled tree, how many distinct tokens a tree of any shape would have under that prompt. */
import type { SiblingSampling } from "../../rollout/siblings.js";
import { cached } from "../../util/cached.js";
import { sum } from "../../util/numbers.js";
import { type Company, companyOf } from "./company.js";
import type { Branching, Grown } from "./work.js";

/** Siblings that wrote the same tokens, and their share of all nodes at their level. */
interface Alike {
  length: number;
  weight: number;
  company(siblings: number): Company;
  below: Alike[];
}

type Weighted = [node: Grown, weight: number];

const spread = ([{ children = [] }, weight]: [Pick<Grown, "children">, number]): Weighted[] =>
  children.map((child) => [child, weight / children.length]);

/** `auto` prices dozens of shapes in every step, so equal nodes are priced once. */
function merged(nodes: readonly Weighted[], sampling: SiblingSampling): Alike[] {
  const groups = new Map<string, [Weighted, ...Weighted[]]>();
  for (const one of nodes) {
    const text = one[0].tokens.join();
    if (!groups.get(text)?.push(one)) groups.set(text, [one]);
  }
  return Array.from(groups.values(), (group) => {
    const [[node]] = group;
    return {
      length: node.tokens.length,
      weight: sum(group.map(([, weight]) => weight)),
      company: cached((siblings: number) => companyOf(node, siblings, sampling)),
      below: merged(group.flatMap(spread), sampling),
    };
  });
}

/** A token that c nodes share counts 1/c for each, so the sum over the sampled nodes estimates the distinct ones. */
function ownTokens({ length, weight, company }: Alike, siblings: number, above?: Company): number {
  const { tokens } = company(siblings);
  let count = length - tokens.length;
  for (const { chance, share } of tokens) count += share * (above?.shareBelow(siblings * chance * share) ?? 1);
  return weight * siblings * count;
}

export function distinctTokensOf(tree: { children: Grown[] }, sampling: SiblingSampling): (shape: Branching) => number {
  const kinds = merged(spread([tree, 1]), sampling);
  const ofThoughts = cached((thoughts: number) => sum(kinds.map((thought) => ownTokens(thought, thoughts))));
  return ({ thoughts, answers }) => {
    let count = ofThoughts(thoughts);
    for (const { company, below } of kinds)
      for (const answer of below) count += thoughts * ownTokens(answer, answers, company(thoughts));
    return count;
  };
}
