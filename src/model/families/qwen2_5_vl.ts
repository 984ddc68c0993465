/** Qwen2.5-VL: Qwen2 with positions on three axes, and a tower that attends in windows. It answers in resized pixels. */
import { z } from "zod";
import { scope } from "../../engine/tensor/scope.js";
import { op, tensor } from "../../engine/tensor/tensor.js";
import type { Picture } from "../../images/picture.js";
import { must, UserError } from "../../util/errors.js";
import { type JsonObject, jsonObject, validate } from "../../util/files.js";
import { range, sum } from "../../util/numbers.js";
import type { Family } from "../architecture.js";
import type { Chain } from "../nn/chain.js";
import { linear } from "../nn/layers.js";
import { gatedMlp } from "../nn/mlp.js";
import { Modules, type Network } from "../nn/modules.js";
import {
  gridPlan,
  LANGUAGE_MODEL,
  nestedName,
  type Processor,
  patchAttention,
  patchRotation,
  readProcessor,
  TOWER,
  type TowerLayer,
  towerRope,
} from "../vision/qwen-vision.js";
import { type Patch, patchPixels, type Vision } from "../vision/vision.js";
import { qwen2Config, qwen2Decoder } from "./qwen2.js";

const NORM_EPS = 1e-6;
/** The default limit is the paper's, 1,280 tokens. The published models allow 16,384, which one photograph fills. */
const MOST_PIXELS = 1_003_520;
const size = z.int().positive();
const towerConfig = z
  .object({
    depth: size.max(1024).default(32),
    hidden_size: size,
    intermediate_size: size.default(3420),
    num_heads: size.default(16),
    patch_size: size.max(256).default(14),
    spatial_merge_size: size.max(16).default(2),
    temporal_patch_size: size.default(2),
    window_size: size.default(112),
    fullatt_block_indexes: z.array(z.int()).default([7, 15, 23, 31]),
    hidden_act: z.literal("silu", "only silu is supported").default("silu"),
    rope_parameters: towerRope,
  })
  .refine((c) => c.hidden_size % (4 * c.num_heads) === 0, "the head dimension must be a multiple of 4")
  .refine((c) => c.window_size >= c.patch_size * c.spatial_merge_size, "window_size is smaller than a token");
type Tower = z.output<typeof towerConfig>;

/**
 * Orders the patches window by window, with each token's patches together. `windows` has each window's number of
 * patches, and `order` has, for each token in reading order, its index in the new order.
 */
function arrange(c: Tower, views: readonly Picture[]): { patches: Patch[]; windows: number[]; order: number[] } {
  const [merge, unit] = [c.spatial_merge_size, c.spatial_merge_size * c.patch_size];
  const side = Math.floor(c.window_size / unit);
  const [patches, windows, order]: [Patch[], number[], number[]] = [[], [], []];
  for (const view of views) {
    const [rows, columns, before] = [view.height / unit, view.width / unit, order.length];
    const members: number[][] = range(Math.ceil(rows / side) * Math.ceil(columns / side)).map(() => []);
    for (const token of range(rows * columns)) {
      const [y, x] = [Math.floor(token / columns / side), Math.floor((token % columns) / side)];
      members[y * Math.ceil(columns / side) + x]?.push(token);
    }
    // Sorted by size, the windows that an edge cuts short still form few batches.
    for (const tokens of members.sort((a, b) => b.length - a.length)) {
      windows.push(tokens.length * merge ** 2);
      for (const token of tokens) {
        order[before + token] = patches.length / merge ** 2;
        const [top, left] = [Math.floor(token / columns) * merge, (token % columns) * merge];
        for (const i of range(merge ** 2))
          patches.push({ view, row: top + Math.floor(i / merge), column: left + (i % merge) });
      }
    }
  }
  return { patches, windows, order };
}

function towerBlock(modules: Modules, c: Tower): TowerLayer {
  const size = c.hidden_size;
  const attention = patchAttention(modules.at("attn"), c);
  const mlp = gatedMlp(
    modules.at("mlp"),
    { hiddenSize: size, intermediateSize: c.intermediate_size },
    { hasBias: true },
  );
  const [norm1, norm2] = [modules.rmsNorm("norm1", size, NORM_EPS), modules.rmsNorm("norm2", size, NORM_EPS)];
  return (network, x, rotate, lengths) => {
    const h = x.add(attention(network, norm1(network, x), rotate, lengths));
    return h.add(mlp.forward(network, norm2(network, h)));
  };
}

function vision(c: Tower, processor: Processor, slotId: number, textSize: number): Vision {
  const [size, patchesPerToken] = [c.hidden_size, c.spatial_merge_size ** 2];
  const modules = new Modules(TOWER);
  const blocks = range(c.depth).map((i) => towerBlock(modules.at(`blocks.${i}`), c));
  const mergerIn = modules.linear("merger.mlp.0", patchesPerToken * size, patchesPerToken * size, true);
  const mergerOut = modules.linear("merger.mlp.2", patchesPerToken * size, textSize, true);
  const kernel = [size, 3, c.temporal_patch_size, c.patch_size, c.patch_size];
  const patchWeight = modules.weight("patch_embed.proj.weight", kernel);
  const mergerNorm = modules.rmsNorm("merger.ln_q", size, NORM_EPS);

  function tower(network: Network, views: readonly Picture[]): Chain {
    const { engine } = network;
    const { patches, windows, order } = arrange(c, views);
    const wholes = views.map((view) => (view.width * view.height) / c.patch_size ** 2);
    const rotation = patchRotation(engine, c, patches);
    return {
      layers: c.depth,
      first: () =>
        scope(() => {
          // A still image is the same frame at every time, so the convolution's weights add up over time.
          const weight = patchWeight(network).sum(2).reshape(size, -1);
          return linear(engine, patchPixels(engine, patches, c.patch_size, processor), weight);
        }),
      layer: (index, x) =>
        scope(() =>
          must(blocks[index])(network, x, rotation, c.fullatt_block_indexes.includes(index) ? wholes : windows),
        ),
      last: (x) =>
        scope(() => {
          const merged = mergerIn(network, mergerNorm(network, x).reshape(order.length, -1));
          return mergerOut(network, op("gelu", merged)).indexSelect(tensor(order, "int64", engine.device));
        }),
    };
  }

  const unit = c.patch_size * c.spatial_merge_size;
  return {
    slotId,
    modules,
    layers: c.depth,
    patchesPerToken,
    activations: patchesPerToken * (20 * size + 5 * c.intermediate_size),
    plan: (original, limits) => gridPlan(processor, { unit, mostPixels: MOST_PIXELS }, original, limits),
    tower,
  };
}

const outer = z.object({
  image_token_id: z.int().min(0).default(151655),
  text_config: jsonObject.nullish(),
  vision_config: towerConfig,
});
const sections = z.looseObject({ mrope_section: z.tuple([size, size, size]).default([16, 24, 24]) });

export const qwen2_5_vl: Family = (config, place, { processor } = {}) => {
  const { image_token_id, text_config, vision_config } = validate(outer, config, place);
  // Transformers 4 keeps the language model's settings at the top, and calls the plain RoPE "mrope".
  const text: JsonObject = { ...config, ...text_config };
  const rope = validate(sections, text.rope_scaling ?? text.rope_parameters ?? {}, place);
  const type = rope.rope_type ?? rope.type;
  const rope_scaling = { ...rope, rope_type: type === "mrope" ? "default" : type };
  const tie_word_embeddings = Boolean(config.tie_word_embeddings || text.tie_word_embeddings);
  const c = qwen2Config({ rope_theta: 1e6, ...text, rope_scaling, tie_word_embeddings }, place);
  if (sum(rope.mrope_section) !== c.headDim / 2) {
    throw new UserError(`${place}: mrope_section must add up to half of the head dimension.`);
  }
  const axes = rope.mrope_section.flatMap((count, axis) => range(count).map(() => axis));
  return {
    ...qwen2Decoder(c, LANGUAGE_MODEL, axes),
    rename: nestedName,
    published: (name) => name.replace(`${TOWER}.`, "visual.").replace(`${LANGUAGE_MODEL}.`, "model."),
    vision: vision(vision_config, readProcessor(processor, place), image_token_id, c.hiddenSize),
  };
};
