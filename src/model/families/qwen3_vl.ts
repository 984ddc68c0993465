/**
 * Qwen3-VL: Qwen3 with positions on three interleaved axes, and a tower whose middle layers also feed the language
 * model's first ones. It answers in thousandths of the image's sides.
 */
import { z } from "zod";
import { scope } from "../../engine/tensor/scope.js";
import { concat, op, type Tensor, tensor } from "../../engine/tensor/tensor.js";
import type { Picture } from "../../images/picture.js";
import { must } from "../../util/errors.js";
import { type JsonObject, jsonObject, validate } from "../../util/files.js";
import { range } from "../../util/numbers.js";
import {
  type Architecture,
  type Family,
  type FamilyContext,
  nestedText,
  type TextConfig,
  textConfig,
} from "../architecture.js";
import type { Chain } from "../nn/chain.js";
import { linear } from "../nn/layers.js";
import { type Layer, Modules, type Network } from "../nn/modules.js";
import { ropeParameters } from "../rope-config.js";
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
import { type Patch, patchesByToken, patchPixels, THOUSANDTHS, type Vision } from "../vision/vision.js";
import { type Experts, qwen3Decoder } from "./qwen3.js";

const NORM_EPS = 1e-6;
/**
 * The default limit is 1,280 tokens, as for Qwen2.5-VL. The published models allow 16,384, which one photograph fills.
 */
const MOST_PIXELS = 1_310_720;
const size = z.int().positive();
export const towerConfig = z
  .object({
    depth: size.max(1024).default(27),
    hidden_size: size.default(1152),
    intermediate_size: size.default(4304),
    num_heads: size.default(16),
    patch_size: size.max(256).default(16),
    spatial_merge_size: size.max(16).default(2),
    temporal_patch_size: size.default(2),
    num_position_embeddings: size.default(2304),
    deepstack_visual_indexes: z.array(z.int().min(0)).default([8, 16, 24]),
    hidden_act: z.literal("gelu_pytorch_tanh", "only gelu_pytorch_tanh is supported").optional(),
    rope_parameters: towerRope,
  })
  .refine((c) => c.hidden_size % (4 * c.num_heads) === 0, "the head dimension must be a multiple of 4");
type Tower = z.output<typeof towerConfig>;

/**
 * Interpolates the square table of learnt positions over each view, so that every patch blends the four entries around
 * it.
 */
function interpolatedPositions({ engine }: Network, c: Tower, table: Tensor, patches: readonly Patch[]): Tensor {
  const side = Math.floor(Math.sqrt(c.num_position_embeddings));
  const neighbour = (index: number, pixels: number, step: number): [entry: number, share: number] => {
    const at = (index * (side - 1)) / Math.max(1, pixels / c.patch_size - 1);
    return [Math.min(side - 1, Math.floor(at) + step), step ? at % 1 : 1 - (at % 1)];
  };
  const corners = range(4).map((corner) => {
    const taps = patches.map(({ view, row, column }) => {
      const [[y, down], [x, across]] = [
        neighbour(row, view.height, corner >> 1),
        neighbour(column, view.width, corner & 1),
      ];
      return { entry: y * side + x, share: down * across };
    });
    const entries = tensor(
      taps.map(({ entry }) => entry),
      "int64",
      engine.device,
    );
    const shares = tensor(
      taps.map(({ share }) => share),
      "float32",
      engine.device,
    );
    return table.to("float32").indexSelect(entries).mul(shares.reshape(-1, 1));
  });
  return corners.reduce((total, corner) => total.add(corner)).to(engine.dtype);
}

function towerBlock(modules: Modules, c: Tower): TowerLayer {
  const { hidden_size: size, intermediate_size: inner } = c;
  const attention = patchAttention(modules.at("attn"), c);
  const [fc1, fc2] = [
    modules.linear("mlp.linear_fc1", size, inner, true),
    modules.linear("mlp.linear_fc2", inner, size, true),
  ];
  const [norm1, norm2] = [modules.layerNorm("norm1", size, NORM_EPS), modules.layerNorm("norm2", size, NORM_EPS)];
  return (network, x, rotate, lengths) => {
    const h = x.add(attention(network, norm1(network, x), rotate, lengths));
    return h.add(fc2(network, op("gelu", fc1(network, norm2(network, h)), "tanh")));
  };
}

/** Makes a token of each square of patches. The norm is over `normSize` numbers: one patch, or the whole square. */
function merger(modules: Modules, c: Tower, normSize: number, textSize: number): Layer {
  const square = c.hidden_size * c.spatial_merge_size ** 2;
  const [fc1, fc2] = [
    modules.linear("linear_fc1", square, square, true),
    modules.linear("linear_fc2", square, textSize, true),
  ];
  const norm = modules.layerNorm("norm", normSize, NORM_EPS);
  return (network, x) =>
    fc2(network, op("gelu", fc1(network, norm(network, x.reshape(-1, normSize)).reshape(-1, square))));
}

export function qwen3Vision(c: Tower, processor: Processor, slotId: number, textSize: number): Vision {
  const [size, patchesPerToken, deepLayers] = [c.hidden_size, c.spatial_merge_size ** 2, c.deepstack_visual_indexes];
  const modules = new Modules(TOWER);
  const blocks = range(c.depth).map((i) => towerBlock(modules.at(`blocks.${i}`), c));
  const last = merger(modules.at("merger"), c, size, textSize);
  const deep = deepLayers.map((_, i) =>
    merger(modules.at(`deepstack_merger_list.${i}`), c, patchesPerToken * size, textSize),
  );
  const mergers = [last, ...range(c.depth).flatMap((index) => deep[deepLayers.indexOf(index)] ?? [])];
  const kernel = [size, 3, c.temporal_patch_size, c.patch_size, c.patch_size];
  const [patchWeight, patchBias] = [
    modules.weight("patch_embed.proj.weight", kernel),
    modules.weight("patch_embed.proj.bias", [size]),
  ];
  const positions = modules.weight("pos_embed.weight", [c.num_position_embeddings, size]);

  function embed(network: Network, patches: readonly Patch[]): Tensor {
    const { engine } = network;
    // A still image is the same frame at every time, so the convolution's weights add up over time.
    const weight = patchWeight(network).sum(2).reshape(size, -1);
    return linear(engine, patchPixels(engine, patches, c.patch_size, processor), weight)
      .add(patchBias(network).to(engine.dtype))
      .add(interpolatedPositions(network, c, positions(network), patches));
  }

  /**
   * A chain passes one tensor from layer to layer, so the outputs of the DeepStack layers are carried as further
   * columns.
   */
  function tower(network: Network, views: readonly Picture[]): Chain {
    const byView = views.map((view) => patchesByToken(view, c.patch_size, c.spatial_merge_size));
    const [patches, lengths] = [byView.flat(), byView.map(({ length }) => length)];
    const rotation = patchRotation(network.engine, c, patches);
    return {
      layers: c.depth,
      first: () => scope(() => embed(network, patches)),
      layer: (index, x) =>
        scope(() => {
          const h = must(blocks[index])(network, x.narrow(1, 0, size), rotation, lengths);
          return concat([h, x.narrow(1, size, x.size(1) - size), ...(deepLayers.includes(index) ? [h] : [])], 1);
        }),
      last: (x) =>
        scope(() =>
          concat(
            mergers.map((merge, i) => merge(network, x.narrow(1, i * size, size))),
            1,
          ),
        ),
    };
  }

  const limits = { unit: c.patch_size * c.spatial_merge_size, mostPixels: MOST_PIXELS };
  return {
    slotId,
    modules,
    layers: c.depth,
    deepLayers: mergers.length - 1,
    patchesPerToken,
    activations: patchesPerToken * ((20 + mergers.length) * size + 3 * c.intermediate_size),
    plan: (original, asked) => ({ ...gridPlan(processor, limits, original, asked), frame: THOUSANDTHS }),
    tower,
  };
}

/**
 * The position axis of each RoPE frequency. Frequencies take order, row and column in turn until row and column have
 * filled their sections, and the rest take order.
 */
export function interleavedAxes(
  config: JsonObject,
  place: string,
  c: TextConfig,
  byDefault: [number, number, number],
): number[] {
  const count = z.int().min(0);
  const schema = z.object({
    mrope_section: z.tuple([count, count, count]).default(byDefault),
    mrope_interleaved: z.literal(true, "only true is supported").nullish(),
  });
  const sections = validate(schema, ropeParameters(config, place), place).mrope_section;
  return c.rope.frequencies.map((_, i) => (i < 3 * must(sections[i % 3]) ? i % 3 : 0));
}

const outer = z.object({
  image_token_id: z.int().min(0).default(151655),
  text_config: jsonObject,
  vision_config: towerConfig,
});

/** Builds Qwen3-VL, with `experts` in place of its MLPs if they are given. `defaults` are the language model's. */
export function qwen3VlModel(
  config: JsonObject,
  place: string,
  { processor }: FamilyContext,
  { defaults, experts }: { defaults: JsonObject; experts?: Experts },
): Architecture {
  const { image_token_id, text_config, vision_config } = validate(outer, config, place);
  const text = { max_position_embeddings: 128000, rope_theta: 5e5, ...defaults, ...nestedText(config, text_config) };
  const c = textConfig(text, place);
  const axes = interleavedAxes(text, place, c, [24, 20, 20]);
  return {
    ...qwen3Decoder(c, LANGUAGE_MODEL, { hasBias: Boolean(text_config.attention_bias), axes, experts }),
    rename: nestedName,
    vision: qwen3Vision(vision_config, readProcessor(processor, place), image_token_id, c.hiddenSize),
  };
}

export const qwen3_vl: Family = (config, place, context = {}) =>
  qwen3VlModel(config, place, context, { defaults: { head_dim: 128 } });
