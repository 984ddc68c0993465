/**
 * Gemma 4: sliding and full layers with heads of different sizes, and soft-capped logits. In E2B and E4B each layer
 * also has an embedding of its own, and the last layers attend to the keys and values of earlier ones. In 26B-A4B each
 * layer has routed experts beside its MLP.
 *
 * What a later layer needs travels as further columns of each block's output:
 *
 *     hidden state | the per-layer inputs of the layers to come | the keys and values that they reuse
 */
import { z } from "zod";
import { concat, op, ops, type Tensor } from "../../engine/tensor/tensor.js";
import { must, UserError } from "../../util/errors.js";
import { type JsonObject, jsonObject, validate } from "../../util/files.js";
import { range, sum } from "../../util/numbers.js";
import {
  type Architecture,
  type Family,
  layerTypes,
  nestedText,
  stackBlocks,
  type TextConfig,
  textConfig,
  windowOf,
} from "../architecture.js";
import { type AttentionCore, attentionCore, rotated } from "../nn/attention/self-attention.js";
import { type Block, blockOf, savedByNorms } from "../nn/block.js";
import { type ExpertSizes, expertMlps, topExperts } from "../nn/experts.js";
import { geglu, rmsNorm } from "../nn/layers.js";
import { gatedMlp } from "../nn/mlp.js";
import { type Layer, Modules } from "../nn/modules.js";
import type { Pass, PassInput } from "../nn/pass.js";
import { type Rope, rotary } from "../nn/rope.js";
import { gemma4Vision } from "../vision/gemma4-vision.js";

const KINDS = ["full_attention", "sliding_attention"] as const;
type Kind = (typeof KINDS)[number];

const DEFAULTS = {
  vocab_size: 262144,
  hidden_size: 2304,
  intermediate_size: 9216,
  num_hidden_layers: 30,
  num_attention_heads: 8,
  num_key_value_heads: 4,
  head_dim: 256,
  max_position_embeddings: 131072,
  tie_word_embeddings: true,
};
const [size, count] = [z.int().positive(), z.int().min(0)];
const ropeConfig = z.looseObject({
  partial_rotary_factor: z.number().positive().max(1).optional(),
  factor: z.number().positive().optional(),
});
const ownConfig = z.object({
  hidden_activation: z.literal("gelu_pytorch_tanh", "only gelu_pytorch_tanh is supported").optional(),
  enable_moe_block: z.boolean().nullish(),
  use_bidirectional_attention: z.literal("vision", 'only "vision" is supported').nullish(),
  attention_bias: z.boolean().default(false),
  attention_k_eq_v: z.boolean().default(false),
  final_logit_softcapping: z.number().positive().nullish(),
  hidden_size_per_layer_input: count.nullable().default(256),
  vocab_size_per_layer_input: size.default(262144),
  pad_token_id: count.nullable().default(0),
  num_kv_shared_layers: count.default(0),
  use_double_wide_mlp: z.boolean().default(false),
  rope_parameters: z.strictObject({ full_attention: ropeConfig, sliding_attention: ropeConfig }).default({
    full_attention: { rope_type: "proportional", partial_rotary_factor: 0.25, rope_theta: 1e6 },
    sliding_attention: { rope_theta: 1e4 },
  }),
  // The published configs have the next two keys, and later versions of Transformers write per_layer_config.
  global_head_dim: size.default(512),
  num_global_key_value_heads: size.nullish(),
  per_layer_config: z
    .record(z.string(), z.strictObject({ head_dim: size.optional(), num_key_value_heads: size.optional() }))
    .nullish(),
});
const expertConfig = z
  .object({ num_experts: size.max(1024), top_k_experts: size, moe_intermediate_size: size })
  .refine((e) => e.top_k_experts <= e.num_experts, "top_k_experts is over num_experts");

export interface Gemma4Config extends z.output<typeof ownConfig> {
  kinds: Kind[];
  /** The sizes and the RoPE of each kind of layer. */
  byKind: Record<Kind, TextConfig>;
  window?: number;
  mixture?: ExpertSizes;
}

export function gemma4Config(config: JsonObject, place: string): Gemma4Config {
  const own = validate(ownConfig, config, place);
  const sizesWith = (changes: JsonObject): TextConfig =>
    textConfig({ ...DEFAULTS, ...config, hidden_act: undefined, layer_types: null, ...changes }, place);
  const c = sizesWith({ rope_scaling: {} });
  // Transformers makes the last layer a full one, whatever the config says.
  const kinds = layerTypes(config, place, c, KINDS, (index) =>
    (index + 1) % 6 ? "sliding_attention" : "full_attention",
  ).with(-1, "full_attention");

  function headsOf(kind: Kind): JsonObject {
    if (own.per_layer_config === undefined) {
      const num_key_value_heads = (own.attention_k_eq_v && own.num_global_key_value_heads) || c.kvHeads;
      return kind === "full_attention" ? { head_dim: own.global_head_dim, num_key_value_heads } : {};
    }
    const listed = new Map(Object.entries(own.per_layer_config ?? {}).map(([index, heads]) => [Number(index), heads]));
    const ofKind = range(c.layers).flatMap((index) => (kinds[index] === kind ? [listed.get(index) ?? {}] : []));
    if (new Set(ofKind.map((heads) => JSON.stringify(heads))).size > 1)
      throw new UserError(`${place}: per_layer_config must give all layers of ${kind} the same heads.`);
    return ofKind[0] ?? {};
  }

  /** Proportional RoPE has the frequencies of a whole head, but turns only the first part of its pairs. */
  function sizesOf(kind: Kind): TextConfig {
    const rope = own.rope_parameters[kind];
    if (rope.rope_type !== "proportional") return sizesWith({ ...headsOf(kind), rope_scaling: rope });
    const rope_scaling = { rope_type: "linear", rope_theta: rope.rope_theta, factor: rope.factor ?? 1 };
    const whole = sizesWith({ ...headsOf(kind), rope_scaling });
    const turned = Math.floor(((rope.partial_rotary_factor ?? 1) * whole.headDim) / 2);
    const frequencies = whole.rope.frequencies.map((frequency, i) => (i < turned ? frequency : 0));
    return { ...whole, rope: { ...whole.rope, frequencies } };
  }

  const owning = kinds.slice(0, Math.max(0, c.layers - own.num_kv_shared_layers));
  if (!kinds.every((kind) => owning.includes(kind)))
    throw new UserError(`${place}: num_kv_shared_layers leaves a kind of layer with no keys to reuse.`);
  if (own.hidden_size_per_layer_input && own.vocab_size_per_layer_input < c.vocabSize)
    throw new UserError(`${place}: vocab_size_per_layer_input is under vocab_size.`);
  const byKind = { full_attention: sizesOf("full_attention"), sliding_attention: sizesOf("sliding_attention") };
  const e = own.enable_moe_block ? validate(expertConfig, config, place) : undefined;
  const mixture = e && {
    hiddenSize: c.hiddenSize,
    intermediateSize: e.moe_intermediate_size,
    experts: e.num_experts,
    active: e.top_k_experts,
    normalises: true,
  };
  return { ...own, kinds, byKind, mixture, window: windowOf(config, place, 512) };
}

/** The sizes and the attention of one layer. A layer that `reuses` has the core of the layer whose keys it reads. */
interface LayerPlan {
  c: TextConfig;
  rope: Rope;
  core: AttentionCore;
  reuses: boolean;
  /** Whether the layer has no `v_proj`, and takes its keys as values too. */
  keysAreValues: boolean;
  hasBias: boolean;
}

/** Returns attention's output, and the keys and values that it read. `reused` are those of an earlier layer. */
type Attention = (pass: Pass, x: Tensor, reused: readonly Tensor[]) => { output: Tensor; keysAndValues: Tensor[] };

function attention(modules: Modules, { c, rope, core, reuses, keysAreValues, hasBias }: LayerPlan): Attention {
  const { hiddenSize, heads, kvHeads, headDim, normEps } = c;
  const outputs = {
    q_proj: heads * headDim,
    ...(!reuses && { k_proj: kvHeads * headDim }),
    ...(!reuses && !keysAreValues && { v_proj: kvHeads * headDim }),
  };
  const qkvProj = modules.linearGroup(hiddenSize, outputs, { hasBias, headDim });
  const oProj = modules.linear("o_proj", heads * headDim, hiddenSize, hasBias);
  const qNorm = modules.rmsNorm("q_norm", headDim, normEps);
  const kNorm = reuses ? undefined : modules.rmsNorm("k_norm", headDim, normEps);
  return (pass, x, reused) => {
    const [q, k, v = k] = qkvProj(pass, x) as [Tensor, Tensor, Tensor?];
    const project = (mixed: Tensor): Tensor => oProj(pass, mixed.reshape(x.size(0), -1));
    if (!kNorm) {
      const byHead = reused.map((columns) => columns.reshape(-1, kvHeads, headDim));
      return { output: project(core.attendAgain(pass, pass.input(rope)(qNorm(pass, q)), byHead)), keysAndValues: [] };
    }
    const [query, key] = rotated(pass.input(rope), qNorm(pass, q), kNorm(pass, k), !!pass.fused) as [Tensor, Tensor];
    const value = rmsNorm(pass.engine, v, null, normEps);
    return { output: project(core.attend(pass, query, key, value)), keysAndValues: [key, value] };
  };
}

/** The MLP with the norm before it. With a `mixture`, it is the sum of that and of routed experts, each one normalised. */
function feedForward(modules: Modules, c: TextConfig, mixture?: ExpertSizes): Block {
  const { hiddenSize, normEps } = c;
  const norm = (name: string): Layer => modules.rmsNorm(name, hiddenSize, normEps);
  const [mlp, beforeMlp] = [gatedMlp(modules.at("mlp"), c, { gelu: true }), norm("pre_feedforward_layernorm")];
  const dense = blockOf([mlp], savedByNorms(hiddenSize), (pass, x) => mlp.forward(pass, beforeMlp(pass, x)));
  if (!mixture) return dense;
  const router = modules.linear("router.proj", hiddenSize, mixture.experts);
  const routerGain = modules.weight("router.scale", [hiddenSize]);
  const expertGains = modules.weight("router.per_expert_scale", [mixture.experts]);
  const experts = expertMlps(modules, mixture, { gelu: true });
  const [afterMlp, afterExperts] = [norm("post_feedforward_layernorm_1"), norm("post_feedforward_layernorm_2")];
  const beforeExperts = norm("pre_feedforward_layernorm_2");
  return blockOf([dense, experts], savedByNorms(3 * hiddenSize), (pass, x) => {
    const logits = router(pass, rmsNorm(pass.engine, x, routerGain(pass), normEps)).div(Math.sqrt(hiddenSize));
    const { chosen, weights } = topExperts(logits, mixture);
    const gains = op("expand", expertGains(pass), logits.shape).gather(chosen);
    const mixed = experts.mix(pass, beforeExperts(pass, x), { chosen, weights: weights.mul(gains) });
    return afterMlp(pass, dense.forward(pass, x)).add(afterExperts(pass, mixed));
  });
}

/** A block's arithmetic. `own` is its per-layer input, if the model has those. */
type GemmaLayer = (pass: Pass, x: Tensor, own: Tensor | undefined, reused: readonly Tensor[]) => ReturnType<Attention>;

function gemmaLayer(modules: Modules, plan: LayerPlan, mlp: Block, perLayer: number): GemmaLayer {
  const { hiddenSize, normEps } = plan.c;
  const attend = attention(modules.at("self_attn"), plan);
  const norm = (name: string): Layer => modules.rmsNorm(name, hiddenSize, normEps);
  const [beforeAttention, afterAttention] = [norm("input_layernorm"), norm("post_attention_layernorm")];
  const afterMlp = norm("post_feedforward_layernorm");
  const third = perLayer > 0 && {
    gate: modules.linear("per_layer_input_gate", hiddenSize, perLayer),
    project: modules.linear("per_layer_projection", perLayer, hiddenSize),
    norm: norm("post_per_layer_input_norm"),
  };
  const gain = modules.buffer("layer_scalar", [1]);
  return (pass, x, own, reused) => {
    const { output, keysAndValues } = attend(pass, beforeAttention(pass, x), reused);
    let h = x.add(afterAttention(pass, output));
    h = h.add(afterMlp(pass, mlp.forward(pass, h)));
    if (third) h = h.add(third.norm(pass, third.project(pass, geglu(pass.engine, third.gate(pass, h), must(own)))));
    return { output: h.mul(gain(pass)), keysAndValues };
  };
}

/**
 * Every layer's own input, [T, layers × width]: a second embedding of the token, blended with a projection of the first.
 * The slots of an image take the padding token's, which is never trained.
 */
function perLayerInputs(modules: Modules, config: Gemma4Config, slotId?: number): { ids: PassInput; of: Layer<Pass> } {
  const { hiddenSize, layers, normEps } = config.byKind.full_attention;
  const [width, padding] = [must(config.hidden_size_per_layer_input), config.pad_token_id];
  const table = modules.weight("embed_tokens_per_layer.weight", [config.vocab_size_per_layer_input, layers * width]);
  const project = modules.linear("per_layer_model_projection", hiddenSize, layers * width);
  const norm = modules.rmsNorm("per_layer_projection_norm", width, normEps);
  const ids: PassInput<Tensor> = {
    key: "per-layer token ids",
    stage: ({ layout }, upload) => upload.indices(layout.tokens.map((id) => (id === slotId ? (padding ?? 0) : id))),
  };
  const of: Layer<Pass> = (pass, embedded) => {
    const rows = op("embedding", table(pass), pass.input(ids), padding ?? -1).to(embedded.dtype);
    const projected = norm(pass, project(pass, embedded).div(Math.sqrt(hiddenSize)).reshape(-1, width));
    return op("add.Tensor", projected.reshape(...rows.shape), rows, Math.sqrt(width)).mul(Math.SQRT1_2);
  };
  return { ids, of };
}

/** How many numbers a layer saves for each token, as `selfAttention`, `gatedMlp` and their norms count them. */
function savedBy({ c, reuses }: LayerPlan, { activations: byMlp }: Block, perLayer: number): Block["activations"] {
  const byAttention = (3 * c.heads + (reuses ? 2 : 5) * c.kvHeads) * c.headDim;
  const norms = savedByNorms((perLayer ? 5 : 3) * c.hiddenSize);
  return {
    kernels: norms.kernels + byAttention + byMlp.kernels + 2 * perLayer,
    stock: norms.stock + 1.5 * byAttention + byMlp.stock + 4 * perLayer,
  };
}

function layerPlans(config: Gemma4Config): LayerPlan[] {
  const { kinds, byKind, window } = config;
  const firstReusing = kinds.length - config.num_kv_shared_layers;
  const ropes = new Map(KINDS.map((kind) => [kind, rotary(byKind[kind].rope)]));
  const sliding = { window, wholeViews: config.use_bidirectional_attention === "vision" || undefined };
  const latest = new Map<Kind, AttentionCore>();
  return kinds.map((kind, index) => {
    const [{ heads, kvHeads, headDim, intermediateSize }, reuses] = [byKind[kind], index >= firstReusing];
    const shape = { heads, kvHeads, scale: 1, ...(kind === "sliding_attention" && sliding) };
    if (!reuses) latest.set(kind, attentionCore(shape, headDim));
    return {
      c: { ...byKind[kind], intermediateSize: (reuses && config.use_double_wide_mlp ? 2 : 1) * intermediateSize },
      rope: must(ropes.get(kind)),
      core: must(latest.get(kind)),
      reuses,
      keysAreValues: config.attention_k_eq_v && kind === "full_attention",
      hasBias: config.attention_bias,
    };
  });
}

function gemma4Decoder(stored: JsonObject, place: string, prefix: string, slotId?: number): Architecture {
  const config = gemma4Config(stored, place);
  const [c, perLayer, plans] = [
    config.byKind.full_attention,
    config.hidden_size_per_layer_input ?? 0,
    layerPlans(config),
  ];

  /** The layers before `index` whose keys and values are read by that layer or by a later one. */
  const sourcesAt = (index: number): LayerPlan[] =>
    plans
      .slice(0, index)
      .filter(({ core, reuses }) => !reuses && plans.slice(index).some((later) => later.core === core));
  const widthsOf = (sources: LayerPlan[]): number[] => sources.flatMap(({ c }) => Array(2).fill(c.kvHeads * c.headDim));
  const carriedInto = (index: number): number => (c.layers - index) * perLayer + sum(widthsOf(sourcesAt(index)));

  function block(modules: Modules, index: number): Block {
    const plan = must(plans[index]);
    const mlp = feedForward(modules, plan.c, config.mixture);
    const layer = gemmaLayer(modules, plan, mlp, perLayer);
    const [before, after] = [sourcesAt(index), sourcesAt(index + 1)];
    const saved = savedBy(plan, mlp, perLayer);
    // The first layer makes every layer's input. A later one saves views of the whole of its own input.
    const whole = (index === 0 ? 3 : 1) * carriedInto(index);
    return {
      cacheStates: plan.reuses ? [] : plan.core.cacheStates,
      inputs: [plan.rope, ...plan.core.inputs, ...(inputs ? [inputs.ids] : [])],
      attentionPattern: plan.core.attentionPattern,
      activations: { kernels: saved.kernels + (index === 0 ? whole : 0), stock: saved.stock + whole },
      temporaries: 2 * carriedInto(index) + (mlp.temporaries ?? 0),
      isDynamic: mlp.isDynamic,
      carries: carriedInto(index + 1),
      forward(pass, x) {
        // A sampler reads the reused keys and values from its cache, so it carries none.
        const [sources, kept] = pass.cache ? [[], []] : [before, after];
        const stream = index === 0 && inputs ? concat([x, inputs.of(pass, x)], 1) : x;
        const widths = [c.hiddenSize, perLayer, (c.layers - index - 1) * perLayer, ...widthsOf(sources)];
        const [hidden, own, later, ...shared] = ops("split_with_sizes", stream, widths, 1) as [Tensor, Tensor, Tensor];
        const columns = new Map<AttentionCore, Tensor[]>(
          sources.map(({ core }, i) => [core, shared.slice(2 * i, 2 * i + 2)]),
        );
        const { output, keysAndValues } = layer(pass, hidden, own, columns.get(plan.core) ?? []);
        const onward = kept.flatMap(
          ({ core }) => columns.get(core) ?? keysAndValues.map((part) => part.reshape(x.size(0), -1)),
        );
        const carried = [later, ...onward].filter((part) => part.size(1) > 0);
        return carried.length > 0 ? concat([output, ...carried], 1) : output;
      },
    };
  }

  const root = new Modules(prefix);
  const inputs = perLayer > 0 ? perLayerInputs(root, config, slotId) : undefined;
  // The published files hold keys and values for the layers that reuse another's, and the audio tower.
  const reusing = range(config.num_kv_shared_layers, c.layers - config.num_kv_shared_layers).join("|");
  const idle = String.raw`(language_model\.)?layers\.(${reusing})\.self_attn\.[kv]_`;
  const towers = slotId === undefined ? "audio|vision" : "audio";
  return {
    ...stackBlocks(c, root, block),
    embeddingScale: Math.sqrt(c.hiddenSize),
    logitCap: config.final_logit_softcapping ?? undefined,
    onRequest: /\.(router|experts)\./,
    stacksExperts: config.mixture !== undefined,
    unused: new RegExp(String.raw`^model\.(${idle}|(${towers})_tower\.|embed_(${towers})\.)`),
  };
}

export const gemma4_text: Family = (config, place) => ({
  ...gemma4Decoder(config, place, "model"),
  rename: (name) => name.replace(/^model\.language_model\./, "model."),
});

const outer = z.object({
  image_token_id: count.default(258880),
  text_config: jsonObject,
  vision_config: jsonObject.nullish(),
});

export const gemma4: Family = (stored, place, { processor } = {}) => {
  const { image_token_id, text_config, vision_config } = validate(outer, stored, place);
  const text = { ...nestedText(stored, text_config), tie_word_embeddings: stored.tie_word_embeddings ?? true };
  const decoder = gemma4Decoder(text, place, "model.language_model", vision_config ? image_token_id : undefined);
  if (!vision_config) return decoder;
  return {
    ...decoder,
    vision: gemma4Vision(vision_config, must(processor), place, image_token_id, decoder.hiddenSize),
  };
};
