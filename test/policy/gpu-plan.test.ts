/** What the memory plan makes of a GPU, for models of real sizes. It needs their configs only. */
import { expect, it } from "vitest";
import { openModel } from "../../src/model/hub/model.js";
import { planLora } from "../../src/policy/lora-plan.js";
import { planTraining } from "../../src/policy/memory/memory-plan.js";
import { declaredSizes } from "../../src/policy/memory/outline.js";
import { microBatches, piecesOf } from "../../src/policy/micro-batches.js";
import { grpoWorkload } from "../../src/train/tree-sampling.js";
import { silent } from "../../src/util/events.js";
import { range } from "../../src/util/numbers.js";
import { edited, fixture } from "../support/files.js";

const shaped = (hidden_size, intermediate_size, num_attention_heads, num_key_value_heads) => ({
  ...{ hidden_size, intermediate_size, num_attention_heads, num_key_value_heads },
  ...{ num_hidden_layers: 36, head_dim: 128, vocab_size: 151936, layer_types: undefined },
  ...{ tie_word_embeddings: true, dtype: "bfloat16" },
});
const QWEN_3B = ["qwen2", shaped(2048, 11008, 16, 2)];
const QWEN_4B = ["qwen3", shaped(2560, 9728, 32, 8)];
const FAST = { dtype: "bfloat16", flash: "pages", graphs: {}, wideProduct: true };
const PROMPT = 400;

async function planOf([family, config], gigabytes, changes, paths = FAST) {
  const files = await openModel(edited(fixture(family, "model"), { "config.json": config }), undefined, silent);
  const settings = {
    ...{ usePeft: true, loraR: 16, loraAlpha: 16, loraTargetModules: ["all-linear"], promptsPerStep: 8, beta: 0.04 },
    ...{ algorithm: "grpo-ma", think: true, tags: "free", thoughts: 4, answers: 4, maxAnswerTokens: 256, ...changes },
  };
  const stored = declaredSizes(files);
  const prompts = { sections: [["think", "answer"]], longest: PROMPT, largestView: 0, count: 100 };
  const inputs = { settings, stored, prompts, lora: planLora(settings, stored), otherModels: [], evalSets: [] };
  const engine = { device: "cuda:0", kernels: false, memoryBudget: 0.8e9 * gigabytes, ...paths };
  const plan = planTraining(engine, inputs, grpoWorkload(settings, prompts));
  expect(plan.estimate.peak).toBeLessThanOrEqual(engine.memoryBudget);
  return plan;
}

/** The passes over 8 trees whose branches all reach their limits, and the tokens that are computed a second time. */
function passesOf({ microBatch, trunkTokens, recomputes }, thought) {
  const termOf = (...runs) => {
    const tokens = runs.flatMap(([token, count]) => Array(count).fill(token));
    return { tokens, positions: range(runs.at(-1)[1], tokens.length - runs.at(-1)[1]) };
  };
  const trees = range(8).map((p) =>
    range(4).flatMap((k) => [
      termOf([p, PROMPT], [k, thought]),
      ...range(4).map((m) => termOf([p, PROMPT], [k, thought], [m, 256])),
    ]),
  );
  const batches = microBatches(trees, microBatch);
  return {
    passes: piecesOf(batches).length,
    recomputes: batches.some(recomputes),
    keepsTrunks: trunkTokens > PROMPT + thought,
  };
}

it.each([
  [80, 512, undefined, 8],
  [80, 512, 4096, 24],
  [80, 2048, undefined, 40],
])(
  "trains a 3B model in %i GB on thoughts of %i, with a limit of %s, in %i passes and recomputes nothing",
  async (gigabytes, maxThoughtTokens, microBatchTokens, passes) => {
    const plan = await planOf(QWEN_3B, gigabytes, { maxThoughtTokens, microBatchTokens });
    expect(passesOf(plan, maxThoughtTokens)).toEqual({ passes, recomputes: false, keepsTrunks: true });
    expect(plan.sampling.keptTokens).toBeGreaterThan(0);
  },
);

it("starts five trees of a 4B model in 24 GB, in a cache that holds two whole", async () => {
  const plan = await planOf(QWEN_4B, 24, { maxThoughtTokens: 2048, maxAnswerTokens: 512 });
  const { sampling, microBatch, estimate } = plan;
  // A whole tree takes 87 pages, and its prompt and thoughts 39.
  expect([sampling.rows / 16, Math.floor(sampling.cachedTokens / 256 / 87), sampling.keptTokens]).toEqual([5, 2, 0]);
  expect([microBatch.most, estimate.recompute]).toEqual([4096, true]);
});

it("holds a 3B model in bf16 on a T4, and in fp32 where that leaves room", async () => {
  const planIn = (gigabytes) => planOf(QWEN_3B, gigabytes, { maxThoughtTokens: 256 }, { dtype: "float32" });
  const [{ estimate: small, microBatch }, { estimate: large }] = [await planIn(15.5), await planIn(80)];
  // The linear layers have 2.77 billion parameters, and one block's are widened at a time.
  expect((large.weights - small.weights) / 1e9).toBeCloseTo(2.77 * (2 - 4 / 36), 1);
  expect([small.recompute, microBatch.most]).toEqual([true, 512]);
});
