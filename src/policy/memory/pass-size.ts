/** Measures a training pass in the counts that its memory depends on. */
import type { Engine } from "../../engine/runtime/engine.js";
import { TILE_QUERIES, tilesOf } from "../../model/nn/attention/tiles.js";
import { keyCount, type Layout } from "../../model/nn/layout.js";
import type { TargetSequence } from "../../objective/terms.js";
import type { TreeShape } from "../../rollout/sampler.js";
import { largest, sum } from "../../util/numbers.js";
import type { BatchLimits, MicroBatch } from "../micro-batches.js";

/** The most that a training step can ask for. */
export interface Workload {
  needsReference: boolean;
  /** The shape of the trees that the step samples, if it samples any. */
  shape?: TreeShape;
  /** The tokens of the longest sequence and of the largest tree, with their prompt. */
  pathTokens: number;
  treeTokens: number;
}

/** The combined size of the passes whose activations are held at one time. */
export interface PassSize {
  tokens: number;
  /** The keys that each layer gathers, and the pairs of query and key that lie under a mask. */
  keys: number;
  pairs: number;
  /** The tokens of the trunks that these passes continue, and how many of those tokens are computed again. */
  inherited: number;
  recomputed: number;
  /** The tokens of the longest sequence, and how many runs of tokens the forks cut a pass into. */
  path: number;
  nodes: number;
}

function sizeOfPiece(engine: Engine, { tokens, spans }: Layout): Pick<PassSize, "tokens" | "keys" | "pairs"> {
  const keys = spans.map((span) => keyCount(span.keys));
  if (engine.kernels || engine.flash) return { tokens: tokens.length, keys: engine.flash ? sum(keys) : 0, pairs: 0 };
  const masked = tilesOf(spans).filter((tile) => !tile.isRoot);
  return {
    tokens: tokens.length,
    keys: sum(masked.map((tile) => tile.keys)),
    pairs: sum(masked.map((tile) => tile.count * tile.keys)),
  };
}

/** Returns the size of a micro-batch together with its largest child, that child's largest child, and so on. */
export function sizeOf(engine: Engine, batch: MicroBatch<TargetSequence>, trunkTokens: number): PassSize {
  const own = batch.pieces.map((piece) => sizeOfPiece(engine, piece));
  const total = (part: "tokens" | "keys" | "pairs"): number => sum(own.map((size) => size[part]));
  const spans = batch.pieces.flatMap((piece) => piece.spans);
  const path = largest(spans.map((span) => keyCount(span.keys)));
  const none = { tokens: 0, keys: 0, pairs: 0, inherited: 0, recomputed: 0, path, nodes: 2 * spans.length };
  const [tokens, isTrunk] = [total("tokens"), batch.pieces.length + batch.children.length > 1];
  const isKept = !isTrunk || tokens <= trunkTokens;
  const sizes = batch.children.map((child) => sizeOf(engine, child, trunkTokens - (isKept ? tokens : 0)));
  const below = sizes.sort((a, b) => b.tokens - a.tokens)[0] ?? none;
  const inherited = below.inherited + (isTrunk ? tokens : 0);
  if (!isKept) return { ...below, inherited, recomputed: below.recomputed + tokens };
  return {
    ...below,
    inherited,
    tokens: below.tokens + tokens,
    keys: below.keys + total("keys"),
    pairs: below.pairs + total("pairs"),
  };
}

/** Returns the largest size that a micro-batch can have, in a step of `trees` trees on prompts of `prompt` tokens. */
export function sizeAtMost(
  engine: Engine,
  workload: Workload,
  prompt: number,
  trees: number,
  { most, enough, enoughBelow = enough }: BatchLimits,
): PassSize {
  const { pathTokens, treeTokens, shape = [] } = workload;
  const size = Math.min(most, enough);
  const isSplit = treeTokens > (treeTokens > pathTokens ? size : most);
  const recomputed = !isSplit ? 0 : pathTokens - prompt > most ? pathTokens : prompt > most - size ? prompt : 0;
  const whole = Math.max(pathTokens, Math.min(size, trees * treeTokens));
  const tokens = isSplit
    ? Math.min(treeTokens - recomputed, pathTokens - recomputed + Math.min(size, enoughBelow))
    : whole;
  // The first path of a pass is causal, and the other tokens gather their keys.
  const branching = isSplit ? tokens - (recomputed > 0 ? 0 : prompt) : tokens - pathTokens;
  const leaves = shape.reduce((product, count) => product * count, 1);
  const gatherings = engine.flash
    ? Math.ceil(leaves * Math.min(trees, branching / (treeTokens - prompt)))
    : Math.ceil(branching / TILE_QUERIES);
  const nodes = 2 * Math.ceil(tokens / treeTokens) * Math.min(leaves, tokens);
  const keys = engine.kernels ? 0 : tokens + gatherings * pathTokens;
  return {
    tokens,
    keys,
    pairs: branching * pathTokens,
    inherited: isSplit ? pathTokens : 0,
    recomputed,
    path: pathTokens,
    nodes,
  };
}
