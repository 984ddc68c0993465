/**
 * For a random model of each kind of block: how long a training pass over one tree takes on one thread, how much the
 * resident memory grows, and what the memory plan expects. docs/performance.md has the figures.
 *
 *     npx jiti bench/families.ts [SIZE…] [FAMILY…] [kernels | stock]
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
    intermediate_size: 4 * width,
    num_attention_heads: width / 256,
    num_key_value_heads: 1,
    sliding_window: 256,
    layer_types: range(layers).map((i) => (i % 2 ? "full_attention" : "sliding_attention")),
    num_kv_shared_layers: layers / 2,
    use_double_wide_mlp: true,
    vocab_size_per_layer_input: 8192,
    final_logit_softcapping: 30,
  }),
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
  qwen3_5_text: (width) => ({
    num_attention_heads: width / 128,
    num_key_value_heads: 2,
    linear_num_key_heads: width / 64,
    linear_num_value_heads: width / 64,
  }),
};

const PATHS = { kernels: {}, stock: { GRPO_MA_KERNELS: "0" } };

/** Returns the choices that the command line names, or all of them if it names none. */
function chosen<T>(all: Record<string, T>): [string, T][] {
  const named = Object.entries(all).filter(([name]) => process.argv.includes(name));
  return named.length > 0 ? named : Object.entries(all);
}

console.log("| size | family | path | pass, s | growth, MB | estimate, MB | estimate ÷ growth |");
console.log(`|${" --- |".repeat(7)}`);
for (const [size, { width, layers, ...pass }] of chosen(SIZES)) {
  for (const [family, own] of chosen(FAMILIES)) {
    for (const [path, env] of chosen(PATHS)) {
      const common = { vocab_size: 8192, hidden_size: width, intermediate_size: 3 * width, num_hidden_layers: layers };
      const job: PassCase = { ...pass, config: { model_type: family, ...common, ...own(width, layers) } };
      const printed = execFileSync("node_modules/.bin/jiti", ["bench/family-pass.ts", JSON.stringify(job)], {
        env: { ...process.env, ...env },
        encoding: "utf8",
      });
      const { seconds, grownBytes, estimatedBytes }: PassOutcome = JSON.parse(printed);
      const megabytes = [grownBytes, estimatedBytes].map((bytes) => (bytes / 1e6).toFixed(0));
      const cells = [size, family, path, seconds.toFixed(1), ...megabytes, (estimatedBytes / grownBytes).toFixed(2)];
      console.log(`| ${cells.join(" | ")} |`);
    }
  }
}
