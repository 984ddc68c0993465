/**
 * For a random model of each kind of block: how long a training pass over one tree takes on one thread, how much the
 * resident memory grows, and what the memory plan expects. The same follows for one image through each kind of tower.
 * docs/performance.md has the figures.
 *
 *     npx jiti bench/families.ts [SIZE…] [FAMILY…] [TOWER…] [TOWER'S MODE…] [kernels | stock] [tight]
 */
import { execFileSync } from "node:child_process";
import type { JsonObject } from "../dist/util/files.js";
import { range } from "../dist/util/numbers.js";
import type { PassCase, PassOutcome } from "./family-pass.js";

type Size = Omit<PassCase, "config"> & { width: number; layers: number };

const SIZES: Record<string, Size> = {
  narrow: { width: 512, layers: 8, lengths: [300, 90, 10], enough: 4096, recompute: false },
  wide: { width: 1024, layers: 4, lengths: [464, 128, 16], enough: 4096, recompute: false },
  parted: { width: 768, layers: 8, lengths: [256, 128, 16], enough: 512, recompute: false },
  recomputed: { width: 512, layers: 8, lengths: [900, 200, 16], enough: 4096, recompute: true },
};

const gemma4 = (width: number, layers: number): JsonObject => ({
  model_type: "gemma4_text",
  num_attention_heads: width / 256,
  num_key_value_heads: 1,
  sliding_window: 256,
  layer_types: range(layers).map((i) => (i % 2 ? "full_attention" : "sliding_attention")),
  final_logit_softcapping: 30,
});

const qwen35 = (width: number): JsonObject => ({
  num_attention_heads: width / 128,
  num_key_value_heads: 2,
  linear_num_key_heads: width / 64,
  linear_num_value_heads: width / 64,
});

/** The proportions are near those of each family's smallest published model. */
const FAMILIES: Record<string, (width: number, layers: number) => JsonObject> = {
  llama: (width) => ({ head_dim: 64, num_attention_heads: width / 64, num_key_value_heads: width / 256 }),
  qwen3: (width) => ({ head_dim: 128, num_attention_heads: width / 64, num_key_value_heads: width / 128 }),
  gemma3_text: (width) => ({
    intermediate_size: 6 * width,
    num_attention_heads: width / 256,
    num_key_value_heads: 1,
    sliding_window: 256,
    sliding_window_pattern: 4,
  }),
  gemma4_text: (width, layers) => ({
    ...gemma4(width, layers),
    intermediate_size: 4 * width,
    num_kv_shared_layers: layers / 2,
    use_double_wide_mlp: true,
    vocab_size_per_layer_input: 8192,
  }),
  gemma4_moe: (width, layers) => ({
    ...gemma4(width, layers),
    intermediate_size: (3 * width) / 4,
    hidden_size_per_layer_input: 0,
    enable_moe_block: true,
    num_experts: 32,
    top_k_experts: 8,
    moe_intermediate_size: width / 4,
  }),
  ministral3: (width) => ({ num_attention_heads: width / 128, num_key_value_heads: Math.ceil(width / 512) }),
  lfm2: (width) => ({
    intermediate_size: 6 * width,
    num_attention_heads: width / 64,
    num_key_value_heads: width / 128,
    full_attn_idxs: [2, 5],
  }),
  olmo3: (width) => ({ num_attention_heads: width / 128, sliding_window: 256 }),
  qwen3_moe: (width) => ({
    head_dim: 128,
    num_attention_heads: width / 64,
    num_key_value_heads: width / 256,
    num_experts: 32,
    num_experts_per_tok: 8,
    moe_intermediate_size: (3 * width) / 8,
    norm_topk_prob: true,
  }),
  qwen3_5_text: qwen35,
  qwen3_5_moe_text: (width) => ({
    ...qwen35(width),
    num_experts: 32,
    moe_intermediate_size: width / 4,
    shared_expert_intermediate_size: width / 4,
  }),
};

/** These have the published towers' patches, but four layers and about half their width. */
const TOWER = {
  hidden_size: 384,
  intermediate_size: 1536,
  num_hidden_layers: 4,
  num_attention_heads: 6,
  patch_size: 16,
};
const TOWERS: Record<string, JsonObject> = {
  smolvlm: { scale_factor: 4, vision_config: { ...TOWER, image_size: 512 } },
  gemma4: { vision_config: { ...TOWER, num_key_value_heads: 6, use_clipped_linears: true } },
  gemma4_unclipped: { model_type: "gemma4", vision_config: { ...TOWER, num_key_value_heads: 6 } },
  qwen3_vl_moe: {
    vision_config: { ...TOWER, depth: 4, num_heads: 6, deepstack_visual_indexes: [0, 1, 2], out_hidden_size: 256 },
  },
};
const TOWER_MODES = { frozen: "frozen", recomputing: "recomputed", stored: "stored" } as const;
/** The language model behind a tower is tiny, since it is not measured. */
const BEHIND_TOWER = {
  vocab_size: 512,
  hidden_size: 256,
  intermediate_size: 256,
  num_hidden_layers: 1,
  num_attention_heads: 2,
  num_key_value_heads: 2,
  hidden_size_per_layer_input: 0,
  num_experts: 0,
};

const PATHS = { kernels: {}, stock: { GRPO_MA_KERNELS: "0" } };

const named = <T>(all: Record<string, T>): [string, T][] =>
  Object.entries(all).filter(([name]) => process.argv.includes(name));

/** Returns the choices that the command line names, or all of them if it names none of them and none of the `others`. */
function chosen<T>(all: Record<string, T>, others: Record<string, unknown> = {}): [string, T][] {
  return named({ ...all, ...others }).length > 0 ? named(all) : Object.entries(all);
}

function measure(size: string, family: string, job: PassCase): void {
  const isTight = process.argv.includes("tight");
  for (const [path, env] of chosen(PATHS)) {
    const printed = execFileSync(
      "node_modules/.bin/jiti",
      ["bench/family-pass.ts", JSON.stringify({ ...job, isTight })],
      {
        env: { ...process.env, ...env },
        encoding: "utf8",
      },
    );
    const { seconds, grownBytes, estimatedBytes }: PassOutcome = JSON.parse(printed);
    const megabytes = [grownBytes, estimatedBytes].map((bytes) => (bytes / 1e6).toFixed(0));
    const cells = [size, family, path, seconds.toFixed(1), ...megabytes, (estimatedBytes / grownBytes).toFixed(2)];
    console.log(`| ${cells.join(" | ")} |`);
  }
}

console.log("| size | family | path | pass, s | growth, MB | estimate, MB | estimate ÷ growth |");
console.log(`|${" --- |".repeat(7)}`);
for (const [size, { width, layers, ...pass }] of chosen(SIZES)) {
  for (const [family, own] of chosen(FAMILIES, TOWERS)) {
    const common = { vocab_size: 8192, hidden_size: width, intermediate_size: 3 * width, num_hidden_layers: layers };
    measure(size, family, { ...pass, config: { model_type: family, ...common, ...own(width, layers) } });
  }
}
for (const [name, tower] of chosen(TOWER_MODES)) {
  for (const [family, own] of chosen(TOWERS, FAMILIES)) {
    const config = { model_type: family, text_config: BEHIND_TOWER, ...own };
    measure(name, family, { config, tower, lengths: [2, 2, 1], enough: 4096, recompute: false });
  }
}
