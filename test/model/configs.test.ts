/** Options of config.json: those that we have against Transformers, and those that we lack. */
import { existsSync, readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { weightShapes } from "../../src/model/architecture.js";
import { FAMILIES } from "../../src/model/families/families.js";
import { openModel } from "../../src/model/hub/model.js";
import { openSource } from "../../src/policy/load.js";
import { silent } from "../../src/util/events.js";
import { sum } from "../../src/util/numbers.js";
import {
  ALL_TEXT_FAMILIES,
  ALL_VISION_FAMILIES,
  edited,
  expected,
  fixture,
  json,
  SLOW_TEXT_FAMILIES,
  SLOW_VISION_FAMILIES,
} from "../support/files.js";
import { ENGINES, largestGap, load, sequenceLogProbs } from "../support/models.js";
import { promptsOf, tailLogProbs } from "../support/vision.js";

const ALL = [...ALL_TEXT_FAMILIES, ...ALL_VISION_FAMILIES];

it("has a fixture and a row of the docs' table for every family", () => {
  expect([...FAMILIES.keys()].sort()).toEqual(ALL.toSorted());
  const table = readFileSync("docs/models.md", "utf8")
    .match(/^\| `.*?\|/gm)
    .join();
  expect(ALL.filter((family) => !table.includes(`\`${family}\``))).toEqual([]);
});

describe.each(ALL.filter((family) => existsSync(fixture(family, "variants.json"))))("%s", (family) => {
  const { tokens, rows, tail, base, settings } = expected(family);

  it.each(json(fixture(family, "variants.json")))(
    "has Transformers' log-probabilities with $name",
    async ({ config, logProbs }) => {
      const model = edited(fixture(family, "model"), { "config.json": JSON.stringify(config) });
      for (const [, engine] of ENGINES) {
        const policy = await load({ model, maxPromptTokens: 100 }, engine);
        const ours = rows
          ? await tailLogProbs(policy, (await promptsOf(model, rows.slice(0, 1))).prompts, tail, settings.temperature)
          : sequenceLogProbs(policy, tokens.slice(0, 100), settings.temperature);
        expect(largestGap(ours, logProbs)).toBeLessThan(1e-4);
      }
      const unchanged = largestGap(logProbs, rows ? base[0] : base.slice(0, 99));
      expect(unchanged > 0.01).toBe(!(family === "llama" && config.tie_word_embeddings));
    },
  );
});

it.each([...SLOW_TEXT_FAMILIES, ...SLOW_VISION_FAMILIES])(
  "has Transformers' log-probabilities for %s",
  async (family) => {
    const [model, { tokens, rows, tail, base, settings }] = [fixture(family, "model"), expected(family)];
    const policy = await load({ model });
    const ours = rows
      ? await tailLogProbs(policy, (await promptsOf(model, rows.slice(0, 1))).prompts, tail, settings.temperature)
      : sequenceLogProbs(policy, tokens, settings.temperature);
    expect(largestGap(ours, rows ? base[0] : base)).toBeLessThan(1e-4);
  },
);

it.each(json(fixture("published.json")))(
  "finds as many weights in $name as Transformers does",
  ({ config, parameters }) => {
    const shapes = weightShapes(FAMILIES.get(config.model_type)(config, "config.json", { processor: {} }));
    expect(sum(Array.from(shapes.values(), (shape) => shape.reduce((product, size) => product * size, 1)))).toBe(
      parameters,
    );
  },
);

it("keeps LongRoPE's short factors within their context, until the limits ask for more", async () => {
  const limits = { model: fixture("phi3", "model"), algorithm: "grpo-ma", think: true, maxAnswerTokens: 48 };
  const contextWith = async (changes) =>
    (await openSource({ ...limits, ...changes }, silent)).files.architecture.contextLength;
  expect(await contextWith({ maxThoughtTokens: 1000, maxPromptTokens: 1000 })).toBe(2048);
  expect(await contextWith({ maxThoughtTokens: 1000, maxPromptTokens: 1001 })).toBe(4096);
  expect(await contextWith({ maxThoughtTokens: 2000 })).toBe(4096);
});

it.each([
  ["llama", { model_type: "gpt2" }, /"gpt2" is not supported. These are: .*granite.*qwen3_vl.*docs\/development.md/],
  ["llama", { rope_parameters: { rope_type: "yarn" } }, "factor"],
  ["llama", { rope_parameters: { rope_type: "longrope" } }, 'RoPE type "longrope"'],
  ["llama", { partial_rotary_factor: 0.5 }, "partial_rotary_factor"],
  ["granitemoehybrid", { layer_types: ["attention", "mamba"] }, /layer_types.*"mamba" is not supported/],
  ["granitemoehybrid", { layer_types: null }, '"mamba" is not supported'],
  ["granitemoehybrid", { num_local_experts: 64 }, "num_local_experts"],
  ["mistral", { sliding_window: 0 }, "sliding_window"],
  ["phi3", { rope_scaling: { type: "su", short_factor: [1], long_factor: [1] } }, "short_factor"],
  ["smollm3", { no_rope_layers: [1] }, "no_rope_layers"],
  ["gemma3_text", { attn_logit_softcapping: 50 }, "attn_logit_softcapping"],
  ["gemma3_text", { final_logit_softcapping: 30 }, "final_logit_softcapping"],
  ["gemma3_text", { use_bidirectional_attention: true }, "use_bidirectional_attention"],
  ["gemma3", { mm_tokens_per_image: 9 }, "mm_tokens_per_image"],
  ["gemma4_text", { enable_moe_block: true }, "num_experts"],
  ["gemma4_text", { use_bidirectional_attention: "all" }, "use_bidirectional_attention"],
  ["gemma4_text", { num_kv_shared_layers: 3 }, "num_kv_shared_layers"],
  ["gemma4_text", { per_layer_config: { 2: { head_dim: 16 } } }, "per_layer_config"],
  ["lfm2", { layer_types: ["conv", "mamba", "conv"] }, '"mamba" is not supported'],
  ["ministral3", { rope_parameters: { rope_theta: 100 } }, "llama_4_scaling_beta"],
  ["mistral3", { text_config: { model_type: "mistral4" } }, "only ministral3 and mistral"],
  ["qwen3_5_text", { layer_types: ["full_attention"] }, "layer_types"],
  ["qwen3_5_text", { attn_output_gate: false }, "attn_output_gate"],
  ["qwen3_moe", { num_experts_per_tok: 6 }, "num_experts_per_tok"],
  ["qwen3_moe", { use_sliding_window: true }, "use_sliding_window"],
])("refuses %s with %j", async (family, change, message) => {
  const model = edited(fixture(family, "model"), { "config.json": change });
  await expect(openModel(model, undefined, silent)).rejects.toThrow(message);
});
