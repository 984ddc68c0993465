/**
 * The uniform random numbers from which branches draw their next tokens. docs/method.md has the rule of stratified
 * siblings. This file handles no tensors.
 */
import { must } from "../util/errors.js";
import { type Key, keyedUniform } from "../util/random.js";
import type { Branch, Draw } from "./branches.js";

/** The uniforms for the branches that draw from one distribution. */
export interface Uniforms {
  uniforms: number[];
  /** Takes the draw of each uniform, and gives the draw of each branch. */
  assign(draws: readonly Draw[]): Draw[];
}

export type SiblingSampling = "independent" | "stratified";
type Drawing = Pick<Branch, "key" | "inNode" | "prefixSiblings">;

function independent(branches: readonly Drawing[]): Uniforms {
  const uniforms = branches.map(({ key, inNode }) => keyedUniform([...key, inNode]));
  return { uniforms, assign: (draws) => [...draws] };
}

/** Puts the n siblings in a keyed order, and gives the one of rank i the uniform (i + u) / n. */
function strata(parent: Key, { prefixSiblings, inNode }: Drawing): { order: number[]; uniforms: number[] } {
  const keyed = prefixSiblings.map((sibling) => ({ sibling, sortKey: keyedUniform([...parent, sibling, inNode]) }));
  const order = keyed.sort((a, b) => a.sortKey - b.sortKey).map(({ sibling }) => sibling);
  const offset = keyedUniform([...parent, must(prefixSiblings[0]), inNode, "offset"]);
  return { order, uniforms: order.map((_, rank) => (rank + offset) / order.length) };
}

/**
 * Draws a token for all of a branch's `prefixSiblings`, also for those that another rank or another pass samples. So
 * each branch knows which siblings still share its prefix, whatever is sampled beside it.
 */
function stratified(branches: readonly Drawing[]): Uniforms {
  const nameOf = ({ key, inNode, prefixSiblings }: Drawing): string =>
    JSON.stringify([key.slice(0, -1), prefixSiblings, inNode]);
  const groups = new Map(branches.map((branch) => [nameOf(branch), branch]));
  const drawn = Array.from(groups, ([name, branch]) => ({ name, ...strata(branch.key.slice(0, -1), branch) }));
  return {
    uniforms: drawn.flatMap(({ uniforms }) => uniforms),
    assign(draws) {
      const left = draws.values();
      const assigned = new Map(drawn.map(({ name, order }) => [name, bySibling(order, left)]));
      return branches.map((branch) => must(assigned.get(nameOf(branch))?.get(Number(branch.key.at(-1)))));
    },
  };
}

/** Gives each sibling's draw, which lists the siblings that drew the same token. */
function bySibling(order: readonly number[], draws: Iterator<Draw>): Map<number, Draw> {
  const taken = order.map((sibling): [number, Draw] => [sibling, draws.next().value]).sort(([a], [b]) => a - b);
  const byToken = new Map<number, number[]>();
  return new Map(
    taken.map(([sibling, draw]) => {
      const prefixSiblings = byToken.get(draw.token) ?? [];
      byToken.set(draw.token, prefixSiblings);
      prefixSiblings.push(sibling);
      return [sibling, { ...draw, prefixSiblings }];
    }),
  );
}

/** The uniforms for `branches`, all of which have the same tokens so far. */
export function uniformsFor(branches: readonly Drawing[], sampling: SiblingSampling = "independent"): Uniforms {
  return { independent, stratified }[sampling](branches);
}
