/**
 * The uniforms from which branches draw their next tokens. docs/variance.md has the rule of stratified siblings.
 * No tensors here.
 */
import { must } from "../util/errors.js";
import { type Key, keyedUniform } from "../util/random.js";
import type { Branch, Draw } from "./branches.js";

/** The draws from one distribution. */
export interface Lots {
  uniforms: number[];
  /** Takes a draw for each uniform, and gives one for each branch. */
  deal(draws: readonly Draw[]): Draw[];
}

export type SiblingSampling = "independent" | "stratified";
type Drawing = Pick<Branch, "key" | "inNode" | "alike">;

function independent(branches: readonly Drawing[]): Lots {
  return { uniforms: branches.map(({ key, inNode }) => keyedUniform([...key, inNode])), deal: (draws) => [...draws] };
}

/** The siblings in a keyed order, and (rank + u) / n for each. */
function strata(parent: Key, { alike, inNode }: Drawing): { order: number[]; uniforms: number[] } {
  const lots = alike.map((sibling) => ({ sibling, lot: keyedUniform([...parent, sibling, inNode]) }));
  const order = lots.sort((a, b) => a.lot - b.lot).map(({ sibling }) => sibling);
  const offset = keyedUniform([...parent, must(alike[0]), inNode, "offset"]);
  return { order, uniforms: order.map((_, rank) => (rank + offset) / order.length) };
}

/**
 * Tokens are drawn for all of a branch's `alike`, also for those that another rank or another pass samples. So each
 * branch knows who stays with it, whatever is sampled beside it.
 */
function stratified(branches: readonly Drawing[]): Lots {
  const nameOf = ({ key, inNode, alike }: Drawing): string => JSON.stringify([key.slice(0, -1), alike[0], inNode]);
  const groups = new Map(branches.map((branch) => [nameOf(branch), branch]));
  const drawn = Array.from(groups, ([name, branch]) => ({ name, ...strata(branch.key.slice(0, -1), branch) }));
  return {
    uniforms: drawn.flatMap(({ uniforms }) => uniforms),
    deal(draws) {
      const left = draws.values();
      const dealt = new Map(drawn.map(({ name, order }) => [name, bySibling(order, left)]));
      return branches.map((branch) => must(dealt.get(nameOf(branch))?.get(Number(branch.key.at(-1)))));
    },
  };
}

/** Each sibling's draw, with the siblings that drew the same token. */
function bySibling(order: readonly number[], draws: Iterator<Draw>): Map<number, Draw> {
  const taken = order.map((sibling): [number, Draw] => [sibling, draws.next().value]).sort(([a], [b]) => a - b);
  const byToken = new Map<number, number[]>();
  return new Map(
    taken.map(([sibling, draw]) => {
      const alike = byToken.get(draw.token) ?? [];
      byToken.set(draw.token, alike);
      alike.push(sibling);
      return [sibling, { ...draw, alike }];
    }),
  );
}

/** `branches` have read the same tokens. */
export function lotsOf(branches: readonly Drawing[], sampling: SiblingSampling = "independent"): Lots {
  return { independent, stratified }[sampling](branches);
}
