/** The trees that a run sampled, and the method that their shape shows. */
import { join } from "node:path";
import { z } from "zod";
import { type OnDamage, sampleLines } from "../run/logs.js";
import { largest } from "../util/numbers.js";
import type { History } from "./history.js";

export const SFT = "Supervised fine-tuning";

const tokens = z.array(z.number());
const node = z.object({
  tokens,
  logprobs: z.array(z.number().nullable()),
  reward: z.number().nullable().optional(),
  messages: z.array(z.unknown()).optional(),
  sequences: z.array(z.object({ tokens })).optional(),
  tools: z.array(z.string()).optional(),
  get children() {
    return z.array(node).optional();
  },
});
const rollout = z.object({ step: z.number(), tree: z.object({ tokens, children: z.array(node).min(1) }) });
export type StoredTree = z.output<typeof rollout>;

const BYTES_A_TREE = 40_000;

/** Up to `most` trees from across a run's rollouts.jsonl, and fewer if they are large. */
export function sampledTrees(run: string, onDamage: OnDamage, most = 200): StoredTree[] {
  return sampleLines(join(run, "rollouts.jsonl"), rollout, most, most * BYTES_A_TREE, onDamage);
}

export interface Method {
  name: "GRPO" | "GRPO-MA";
  /** For each level from the root down, the most nodes that stood under one node of the level above. */
  widths: number[];
  /** K and M as text: "4", or "4 to 16" where they varied, or "2 × 3" for several levels. */
  K: string;
  M: string;
  /** Whether the first level holds whole turns of an episode, so that the tree splits after a result and not a thought. */
  splitsTurns: boolean;
}

function span(counts: readonly number[]): string {
  const [least, most] = [-largest(counts.map((count) => -count)), largest(counts)];
  return least === most ? String(most) : `${least} to ${most}`;
}

/** The shape that these trees have, or undefined if there are none. `histories` are those of their runs. */
export function methodOf(trees: readonly StoredTree[], histories: readonly History[]): Method | undefined {
  const levels: number[][] = [];
  let siblings = trees.map(({ tree }) => tree.children);
  // Only a sample of the trees is read, but `auto` logs its choice at every step.
  const chosen = ["thoughts", "answers"].map((name) => histories.flatMap((history) => history.metric(name).y));
  while (siblings.length > 0) {
    levels.push([...siblings.map(({ length }) => length), ...(chosen[levels.length] ?? [])]);
    siblings = siblings.flat().flatMap(({ children }) => (children ? [children] : []));
  }
  const [K, ...below] = levels.map(span);
  if (K === undefined) return undefined;
  const inner = trees.flatMap(({ tree }) => tree.children).filter(({ children }) => children);
  return {
    name: below.length > 0 ? "GRPO-MA" : "GRPO",
    widths: levels.map(largest),
    K,
    M: below.join(" × ") || "1",
    splitsTurns: inner.length > 0 && inner.every(({ messages }) => messages),
  };
}
