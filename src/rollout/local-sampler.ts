/** The sampler that runs in this process. Trees start as soon as there is room for them, and decode as one batch. */
import type { ResponseSettings, SamplingSettings } from "../config/schema.js";
import { isOutOfMemory } from "../engine/runtime/engine.js";
import { noGrad, Owner } from "../engine/tensor/scope.js";
import type { Tensor } from "../engine/tensor/tensor.js";
import { Upload } from "../engine/tensor/upload.js";
import type { Decoder } from "../model/decoder.js";
import { Cache, pageSizeFor } from "../model/nn/cache.js";
import { forward } from "../model/nn/chain.js";
import { type CacheSize, PageTable } from "../model/nn/pages.js";
import type { FeatureStore } from "../model/vision/feature-store.js";
import { ImageFeatures } from "../model/vision/image-features.js";
import { must, phraseOf, UserError } from "../util/errors.js";
import type { Notify } from "../util/events.js";
import { warning } from "../util/events.js";
import { largest, sum } from "../util/numbers.js";
import { option, phrase } from "../util/phrase.js";
import { nextTurn, unlessAborted } from "../util/turns.js";
import type { Draw, SamplerChat, TreeRequest } from "./branches.js";
import { DecodeGraphs, padToBucket } from "./decode-graphs.js";
import { demandOfTree } from "./demand.js";
import { stageDraws } from "./draw.js";
import { treeRequest } from "./requests.js";
import type { Sampler } from "./sampler.js";
import { type Batch, Scheduler } from "./scheduler.js";
import { lotsOf } from "./siblings.js";
import { treeSize } from "./stages.js";
import type { Tree } from "./tree.js";

/** The most that is under way at once. One tree is always let in. Running out of memory lowers these for good. */
export interface SamplingLimits {
  cachedTokens: number;
  rows: number;
  /** Of prompts, in one pass. */
  prefillTokens: number;
}

export interface LocalSampling extends SamplingSettings {
  model: Decoder;
  chat: SamplerChat;
  memory: SamplingLimits;
  /** Keeps the images' features for later passes. Without it they last for a pass. */
  images?: ImageFeatures;
  featureStore?: FeatureStore;
  signal?: AbortSignal;
  notify?: Notify;
}

export const GREEDY: SamplingSettings = { temperature: 0, topK: 0, topP: 1 };

type OnTree = (index: number, tree: Tree) => void;

function cacheSize(requests: readonly TreeRequest[], limits: SamplingLimits, pageSize: number): CacheSize {
  const demands = requests.map((request, i) => demandOfTree(request, pageSize, requests[i - 1]));
  const alone = requests.map((request) => demandOfTree(request, pageSize));
  const within = (limit: number, part: "pages" | "rows"): number =>
    Math.max(largest(alone.map((one) => one[part])), Math.min(Math.floor(limit), sum(demands.map((one) => one[part]))));
  return { pageSize, pages: within(limits.cachedTokens / pageSize, "pages"), sequences: within(limits.rows, "rows") };
}

function decodeGraphsFor({ model: { engine, architecture }, notify }: LocalSampling): DecodeGraphs | undefined {
  if (!engine.graphs || architecture.blocks.some((block) => block.isDynamic)) return undefined;
  return new DecodeGraphs(engine.graphs, (error) => {
    engine.graphs = undefined;
    notify?.(warning(phrase`Decoding without CUDA graphs, since recording failed: ${phraseOf(error)}`));
  });
}

async function decode(
  sampling: LocalSampling,
  requests: readonly TreeRequest[],
  table: PageTable,
  longestPath: number,
  onTree: OnTree,
): Promise<void> {
  const { chat, signal } = sampling;
  const { engine, architecture } = sampling.model;
  using owner = new Owner();
  const model = sampling.model.forSampling(owner);
  const [head, banned] = [model.head(sampling.temperature || 1), owner.keep(() => model.indices(chat.bannedIds))];
  using cache = new Cache(
    engine,
    architecture.blocks.flatMap((block) => block.cacheStates),
    table,
    longestPath,
  );
  using graphs = decodeGraphsFor(sampling);
  const scheduler = new Scheduler(requests, chat, table, sampling.memory.prefillTokens);

  async function drawFrom(batch: Batch): Promise<Draw[][]> {
    const { layout, rows, drawing, decoding } = batch;
    using passing = new ImageFeatures(undefined, signal, sampling.featureStore);
    const features = await (sampling.images ?? passing).compute(sampling.model, layout.views);
    const recorder = decoding ? graphs : undefined;
    if (recorder) padToBucket(batch, cache.pageSize);

    const upload = new Upload();
    const pass = model.stage(layout, rows.length > 0 ? rows : [0], { sampling: { ...batch, cache }, features }, upload);
    const ofModel = { signature: upload.signature, words: upload.words };
    const lots = drawing.map((branches) => lotsOf(branches, sampling.siblingSampling));
    const uniforms = lots.map((row) => row.uniforms);
    const draw = drawing.length > 0 ? stageDraws(uniforms, sampling, upload) : () => [];
    const draws = noGrad(() => {
      cache.copy(table.takeCopies());
      upload.send(engine.device);
      const compute = (): Tensor => noGrad(() => forward(pass()));
      return draw(head, recorder?.run(upload, ofModel, compute) ?? compute(), banned);
    });
    if (draws.flat().some(({ logprob }) => Number.isNaN(logprob))) {
      throw new UserError(
        phrase`The model's logits are not finite. If it was being trained, lower ${option("learningRate")}.`,
      );
    }
    return lots.map((row, i) => row.deal(must(draws[i])));
  }

  for (let waiting = scheduler.waiting; waiting; waiting = scheduler.waiting) {
    await unlessAborted(waiting, signal);
    await nextTurn(signal);
    const batch = scheduler.next();
    for (const { index, tree } of scheduler.advance(batch ? await drawFrom(batch) : [])) onTree(index, tree);
  }
}

/** One tree for each request. Draws are keyed, so starting again with less at a time gives the same trees. */
export async function sampleTrees(
  sampling: LocalSampling,
  requests: readonly TreeRequest[],
  onTree?: OnTree,
): Promise<Tree[]> {
  const { model, memory: limits, notify } = sampling;
  const trees = new Map<number, Tree>();
  const longestPath = largest(requests.map(({ tokens, stages }) => tokens.length + treeSize(stages).pathTokens));
  const pageSize = pageSizeFor(model.engine, longestPath);
  while (trees.size < requests.length) {
    const left = [...requests.keys()].filter((index) => !trees.has(index));
    const waiting = left.map((index) => must(requests[index]));
    const size = cacheSize(waiting, limits, pageSize);
    try {
      await decode(sampling, waiting, new PageTable(size), longestPath, (at, tree) => {
        trees.set(must(left[at]), tree);
        onTree?.(must(left[at]), tree);
      });
    } catch (error) {
      if (!isOutOfMemory(error)) throw error;
      sampling.featureStore?.[Symbol.dispose]();
      const half = { cachedTokens: (size.pages * pageSize) / 2, rows: size.sequences / 2 };
      const halved = { ...half, prefillTokens: Math.max(pageSize, Math.floor(limits.prefillTokens / 2)) };
      const smaller = cacheSize(waiting, halved, pageSize);
      if (
        smaller.pages === size.pages &&
        smaller.sequences === size.sequences &&
        halved.prefillTokens >= limits.prefillTokens
      ) {
        throw new UserError(
          phrase`There is not enough memory to sample from one prompt. Lower ${option("thoughts")},
              ${option("answers")} or ${option("maxThoughtTokens")}.`,
          { cause: error, code: "OUT_OF_MEMORY" },
        );
      }
      Object.assign(limits, halved);
      notify?.(warning("Out of memory while sampling. Trying again with half as much at a time."));
    }
  }
  return requests.map((_, index) => must(trees.get(index)));
}

export function localSampler({ settings, ...sampling }: LocalSampling & { settings: ResponseSettings }): Sampler {
  return {
    async sample(prompts, shape, onTree) {
      const requests = prompts.map((prompt) => treeRequest(prompt, shape, settings, sampling.chat));
      const trees = await sampleTrees(sampling, requests, (i, tree) => onTree?.({ prompt: must(prompts[i]), tree }));
      return prompts.map((prompt, i) => ({ prompt, tree: must(trees[i]) }));
    },
  };
}
