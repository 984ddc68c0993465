/** SigLIP's tower over square views, which Idefics3 and Gemma 3 both use. */
import { z } from "zod";
import { scope } from "../../engine/tensor/scope.js";
import { op, type Tensor } from "../../engine/tensor/tensor.js";
import type { Picture } from "../../images/picture.js";
import { must } from "../../util/errors.js";
import { range } from "../../util/numbers.js";
import { linear } from "../nn/layers.js";
import type { Layer, Modules, Network } from "../nn/modules.js";
import { attendInBlocks, type PixelSettings, patchPixels, type Vision } from "./vision.js";

const size = z.int().positive();

export function siglipConfig(defaults: { hiddenSize: number; heads: number; patchSize: number }) {
  return z.object({
    hidden_size: size.default(defaults.hiddenSize),
    intermediate_size: size.default(3072),
    num_hidden_layers: size.max(1024).default(12),
    num_attention_heads: size.default(defaults.heads),
    image_size: size.max(4096).default(224),
    patch_size: size.default(defaults.patchSize),
    layer_norm_eps: z.number().positive().default(1e-6),
    hidden_act: z.literal("gelu_pytorch_tanh", "only gelu_pytorch_tanh is supported").optional(),
  });
}
type Siglip = z.output<ReturnType<typeof siglipConfig>>;

function towerBlock(modules: Modules, c: Siglip): Layer {
  const { hidden_size: size, intermediate_size: inner, layer_norm_eps: eps } = c;
  const projections = ["q_proj", "k_proj", "v_proj"].map((name) =>
    modules.linear(`self_attn.${name}`, size, size, true),
  );
  const outProj = modules.linear("self_attn.out_proj", size, size, true);
  const [fc1, fc2] = [modules.linear("mlp.fc1", size, inner, true), modules.linear("mlp.fc2", inner, size, true)];
  const [norm1, norm2] = [modules.layerNorm("layer_norm1", size, eps), modules.layerNorm("layer_norm2", size, eps)];
  const patches = (c.image_size / c.patch_size) ** 2;
  return (network, x) => {
    const input = norm1(network, x);
    const qkv = projections.map((project) => project(network, input).reshape(x.size(0), c.num_attention_heads, -1));
    const tiles = range(x.size(0) / patches).map(() => patches);
    const h = x.add(outProj(network, attendInBlocks(tiles, ...(qkv as [Tensor, Tensor, Tensor]))));
    return h.add(fc2(network, op("gelu", fc1(network, norm2(network, h)), "tanh")));
  };
}

export interface SiglipTower extends Pick<Vision, "layers" | "patchesPerToken" | "activations"> {
  /** `connect` makes a token of each square of merge × merge patches, given as [tokens, merge², hidden size]. */
  tower(connect: Layer): Vision["tower"];
}

export function siglip(modules: Modules, c: Siglip, merge: number, processor: PixelSettings): SiglipTower {
  const [size, side] = [c.hidden_size, c.image_size / c.patch_size];
  const blocks = range(c.num_hidden_layers).map((i) => towerBlock(modules.at(`encoder.layers.${i}`), c));
  const patchWeight = modules.weight("embeddings.patch_embedding.weight", [size, 3, c.patch_size, c.patch_size]);
  const patchBias = modules.weight("embeddings.patch_embedding.bias", [size]);
  const positions = modules.weight("embeddings.position_embedding.weight", [side ** 2, size]);
  const finalNorm = modules.layerNorm("post_layernorm", size, c.layer_norm_eps);

  function embed(network: Network, views: readonly Picture[]): Tensor {
    const { engine } = network;
    const patches = views.flatMap((view) =>
      range(side ** 2).map((i) => ({ view, row: Math.floor(i / side), column: i % side })),
    );
    const pixels = patchPixels(engine, patches, c.patch_size, processor);
    const x = linear(engine, pixels, patchWeight(network).reshape(size, -1)).add(patchBias(network).to(engine.dtype));
    return x.reshape(views.length, -1, size).add(positions(network).to(engine.dtype)).reshape(-1, size);
  }

  function squares(network: Network, x: Tensor): Tensor {
    const rows = finalNorm(network, x).reshape(-1, merge, side / merge, merge * size);
    return rows.permute(0, 2, 1, 3).reshape(-1, merge ** 2, size);
  }

  return {
    layers: blocks.length,
    patchesPerToken: merge ** 2,
    activations: merge ** 2 * (18 * size + 3 * c.intermediate_size),
    tower: (connect) => (network, views) => ({
      layers: blocks.length,
      first: () => scope(() => embed(network, views)),
      layer: (index, x) => scope(() => must(blocks[index])(network, x)),
      last: (x) => scope(() => connect(network, squares(network, x))),
    }),
  };
}
