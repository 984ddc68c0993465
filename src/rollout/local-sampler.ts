/**
 * The sampler that runs in this process. Branches that have read the same tokens form a stream, which is one row of the batch and owns its
 * part of the cache. So a prompt, a thought and identical siblings are each computed once.
 */

import type { ResponseSettings, SamplingSettings } from "../config/schema.js";
import type { Decoder } from "../models/decoder.js";
import { ImageFeatures } from "../models/image-features.js";
import { Cache } from "../nn/cache.js";
import { firstKeys, type Layout, type Range, TokenTrie, type TrieNode, withKeys } from "../nn/layout.js";
import { noGrad, Owner } from "../tensor/scope.js";
import { must, UserError } from "../util/errors.js";
import { range } from "../util/numbers.js";
import { keyedUniform } from "../util/random.js";
import { nextTurn } from "../util/turns.js";
import {
  type Branch,
  type Continuation,
  type Draw,
  TreeBuilder,
  type TreeRequest,
  type Vocabulary,
} from "./branches.js";
import { drawTokens } from "./draw.js";
import type { Sampler } from "./sampler.js";
import { type Stage, stagesFor } from "./stages.js";
import type { Tree } from "./tree.js";

export interface SamplingMemory {
  /** The share of the memory for sampling that one tree can take. Trees beyond the whole of it wait for a later batch. */
  shareOf(stages: readonly Stage[], promptTokens: number): number;
}

export interface LocalSampling extends SamplingSettings {
  model: Decoder;
  vocabulary: Vocabulary;
  memory: SamplingMemory;
  /** Keeps the images' features for later passes. Without it they last for a batch. */
  images?: ImageFeatures;
  signal?: AbortSignal;
}

export const GREEDY: SamplingSettings = { temperature: 0, topK: 0, topP: 1 };

interface Stream {
  branches: Branch[];
  keys: Range[];
  /** Cache slots reserved for its next tokens, so that its keys lie in few ranges. */
  spare: Range;
  /** Of its next token. */
  position: number;
  /** Tokens read since it last split. */
  age: number;
  /** The row of the batch that predicts its next token. */
  row: number;
}

interface Batch {
  layout: Layout;
  slots: number[];
  streams: Stream[];
}

/** Slots reserved at a time: few for a stream that has just split off, more for one that has gone on. */
const FIRST_PAGE = 16;
export const PAGE = 64;

function prefill(starts: readonly (Continuation & Pick<TreeRequest, "views">)[], cache: Cache): Batch {
  const trie = new TokenTrie();
  const groups = new Map<TrieNode, Branch[]>();
  for (const { feed, branches, views } of starts) {
    const end = must(trie.add(feed, views).at(-1));
    groups.set(end, [...(groups.get(end) ?? []), ...branches]);
  }
  const layout = trie.layout();
  const streams = Array.from(groups, ([end, branches]) => ({
    branches,
    keys: firstKeys(must(end.span).keys, end.depth + 1),
    position: end.position + 1,
    spare: { start: 0, count: 0 },
    age: 0,
    row: end.index,
  }));
  return { layout, slots: range(cache.reserve(trie.size).count), streams };
}

/** Grows every branch, and splits each stream whose branches no longer agree. Finished branches drop out. */
function advance(streams: readonly Stream[], draws: readonly Draw[][], cache: Cache): Batch {
  const batch: Batch = { layout: { tokens: [], positions: [], spans: [] }, slots: [], streams: [] };
  for (const [s, stream] of streams.entries()) {
    const groups = new Map<string, Continuation>();
    for (const [b, branch] of stream.branches.entries()) {
      const { feed, branches } = branch.builder.append(branch, must(draws[s]?.[b]));
      if (branches.length === 0) continue;
      groups.set(String(feed), { feed, branches: [...(groups.get(String(feed))?.branches ?? []), ...branches] });
    }
    for (const [g, { feed, branches }] of [...groups.values()].entries()) {
      const count = feed.length;
      const page = g === 0 && stream.age >= FIRST_PAGE ? PAGE : FIRST_PAGE;
      const room = g === 0 && stream.spare.count >= count ? stream.spare : cache.reserve(Math.max(page, count));
      const keys = withKeys(stream.keys, { start: room.start, count });
      batch.layout.tokens.push(...feed);
      batch.layout.positions.push(...range(count, stream.position));
      batch.layout.spans.push({ count, keys });
      batch.slots.push(...range(count, room.start));
      const spare = { start: room.start + count, count: room.count - count };
      batch.streams.push({
        branches,
        keys,
        position: stream.position + count,
        spare,
        age: groups.size === 1 ? stream.age + count : count,
        row: batch.slots.length - 1,
      });
    }
  }
  return batch;
}

async function sampleTogether(sampler: LocalSampling, requests: readonly TreeRequest[]): Promise<Tree[]> {
  const { model, vocabulary } = sampler;
  using cache = new Cache(model.engine);
  using owner = new Owner();
  const banned = owner.keep(() => model.indices(vocabulary.bannedIds));
  const head = model.head(sampler.temperature || 1);
  const starts = requests.map((request) => ({
    ...new TreeBuilder(request.stages, vocabulary).start(request),
    views: request.views,
  }));
  using passing = new ImageFeatures(undefined, sampler.signal);
  const features = await (sampler.images ?? passing).compute(
    model,
    requests.flatMap((request) => request.views ?? []),
  );
  let batch = prefill(starts, cache);
  for (let decoding = false; batch.streams.length > 0; decoding = true) {
    const { layout, slots, streams } = batch;
    const rows = streams.map((stream) => stream.row);
    const uniforms = streams.map(({ branches }) => branches.map(({ key, inNode }) => keyedUniform([...key, inNode])));
    const draws = noGrad(() => {
      const hidden = model.hidden(layout, rows, { sampling: { cache, slots, decoding }, features });
      return drawTokens(head.distribution(hidden), uniforms, banned, sampler);
    });
    if (draws.flat().some((draw) => Number.isNaN(draw.logprob))) {
      throw new UserError("The model's logits are not finite. If it was being trained, lower --learning-rate.");
    }
    batch = advance(streams, draws, cache);
    await nextTurn(sampler.signal);
  }
  return starts.map((start) => start.tree);
}

/** One tree for each request. All are decoded as one batch, as far as memory allows. */
export async function sampleTrees(sampler: LocalSampling, requests: readonly TreeRequest[]): Promise<Tree[]> {
  const waves: TreeRequest[][] = [];
  let left = -1;
  for (const request of requests) {
    const share = sampler.memory.shareOf(request.stages, request.tokens.length);
    if (share > left) {
      waves.push([]);
      left = 1;
    }
    waves.at(-1)?.push(request);
    left -= share;
  }
  const trees: Tree[] = [];
  for (const wave of waves) trees.push(...(await sampleTogether(sampler, wave)));
  return trees;
}

export function localSampler({ settings, ...sampling }: LocalSampling & { settings: ResponseSettings }): Sampler {
  return {
    async sample(prompts, shape) {
      const requests = prompts.map((prompt) => ({
        ...prompt,
        stages: stagesFor(prompt.task.sections, settings, ...shape),
      }));
      const trees = await sampleTrees(sampling, requests);
      return prompts.map((prompt, i) => ({ prompt, tree: must(trees[i]) }));
    },
  };
}
