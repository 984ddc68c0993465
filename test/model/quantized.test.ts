/** Quantised weights against bitsandbytes' values, and against Transformers and PEFT on those values. */
import { readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { scope } from "../../src/engine/tensor/scope.js";
import { Decoder } from "../../src/model/decoder.js";
import { adapterTensors } from "../../src/model/hub/adapter.js";
import { expectedWeights, frozenBytes } from "../../src/model/hub/model.js";
import { listTensors, readPiece } from "../../src/model/hub/safetensors.js";
import { TokenTrie } from "../../src/model/nn/layout.js";
import { tensorBytes } from "../../src/model/nn/linear.js";
import { mapAdapter } from "../../src/model/nn/lora.js";
import { UserError } from "../../src/util/errors.js";
import { range, sum } from "../../src/util/numbers.js";
import { edited, file, fixture, storedFloats } from "../support/files.js";
import { ENGINES, findStored, keptOf, largestGap, load, relativeError } from "../support/models.js";
import { quantizedModel } from "../support/quantized.js";

const [dense, adapter] = [fixture("qwen2", "model"), fixture("qwen2", "adapter")];
const KINDS = ["nf4", "nf4-double", "fp4", "int8", "fp8-tiles", "fp8-rows"];
const valuesOf = (model, name) => scope(() => model.merged(name).numbers());
const quantizedIn = ({ weights }) => Object.keys(weights).filter((name) => weights[name].codes);

describe.each(ENGINES)("on %s", (_, engine) => {
  it.each(KINDS)("a checkpoint in %s has its own values, and PEFT's gradient on them", async (kind) => {
    const { tokens, log_probs, ...samples } = storedFloats(fixture("quantized", kind, "expected.safetensors"));
    const { architecture, weights, adapter: stored } = await load({ model: quantizedModel(kind), adapter }, engine);
    const base = new Decoder(engine, architecture, weights);
    const matrices = Object.keys(samples).filter((name) => name in weights);
    expect(matrices).toHaveLength(kind === "nf4-double" ? 11 : 14);
    expect(quantizedIn(base).sort()).toEqual(kind.startsWith("fp8") ? [] : matrices.sort());
    for (const name of matrices)
      expect(relativeError(keptOf(valuesOf(base, name), samples[name]), samples[name]), name).toBeLessThan(2e-7);

    const trie = new TokenTrie();
    trie.add(tokens);
    scope(() => {
      const leaves = mapAdapter(stored, (matrix) => matrix.leaf());
      const model = new Decoder(engine, architecture, weights, leaves);
      const all = model.head(1).distribution(model.hidden(trie.layout(), range(tokens.length - 1)));
      const chosen = all.gather(model.indices(tokens.slice(1)).reshape(-1, 1));
      chosen.sum().backward();
      expect(largestGap(chosen.numbers(), log_probs)).toBeLessThan(2e-5);
      for (const [name, matrix] of adapterTensors(leaves))
        expect(relativeError(keptOf(matrix.grad().numbers(), samples[name]), samples[name]), name).toBeLessThan(1e-4);
    });
  });

  it.each([
    ["nf4", { loadIn4bit: true }],
    ["int8", { loadIn8bit: true }],
  ])(
    "quantising to %s gives every value that bitsandbytes does, in the bytes that were planned",
    async (kind, flag) => {
      const sources = [{ model: dense, ...flag }, { model: quantizedModel(kind) }];
      const [ours, theirs] = [await load(sources[0], engine), await load(sources[1], engine)];
      expect(quantizedIn(ours)).toHaveLength(14);
      for (const name of Object.keys(ours.weights)) expect(valuesOf(ours, name), name).toEqual(valuesOf(theirs, name));
      const taken = sum(
        Object.values(ours.weights).map((weight) => (weight.codes ? weight.bytes : tensorBytes(weight))),
      );
      for (const source of sources) {
        const { files, weights } = await findStored(source);
        for (const specs of [weights, expectedWeights(files)]) expect(frozenBytes(engine, specs)).toBe(taken);
      }
    },
  );
});

it.each(KINDS)("any piece of a matrix in %s can be read by itself", async (kind) => {
  const name = "model.layers.0.mlp.down_proj.weight";
  const entry = (await findStored({ model: quantizedModel(kind) })).weights.get(name);
  const piece = (at, count) => scope(() => readPiece(name, entry, at, count).numbers());
  const whole = piece(0, 32 * 72);
  for (const at of [1, 71, 1300, 2004]) expect(piece(at, 300)).toEqual(whole.slice(at, at + 300));
});

it("leaves routers, the embedding and a checkpoint's dense layers as they are", async () => {
  const experts = quantizedIn(await load({ model: fixture("qwen3_moe", "model"), loadIn4bit: true }));
  expect(experts.filter((name) => !name.endsWith("_proj.weight"))).toEqual([]);
  expect(experts).toContain("model.layers.0.mlp.experts.1.up_proj.weight");
  expect(quantizedIn(await load({ model: quantizedModel("nf4-double"), loadIn4bit: true }))).toHaveLength(11);
  expect(quantizedIn(await load({ model: quantizedModel("fp8-tiles"), loadIn8bit: true }))).toHaveLength(14);
});

it("loads an adapter that names a 4-bit base", async () => {
  const own = edited(adapter, { "adapter_config.json": { base_model_name_or_path: quantizedModel("nf4") } });
  const model = await load({ model: own });
  expect([quantizedIn(model).length, Object.keys(model.adapter.layers).length]).toEqual([14, 14]);
});

/** A checkpoint in which some text is replaced by other text of the same length. */
function withReplaced(kind, from, to) {
  const text = readFileSync(fixture("quantized", kind, "model.safetensors"), "latin1");
  expect(text).toContain(from);
  return { model: quantizedModel(kind, { "model.safetensors": Buffer.from(text.replace(from, to), "latin1") }) };
}

/** A checkpoint in which one tensor of the first layer starts with bytes of 255. */
function withDamaged(kind, key) {
  const bytes = readFileSync(fixture("quantized", kind, "model.safetensors"));
  const { start } = listTensors(file("model.safetensors", bytes)).get(`model.layers.0.mlp.up_proj.${key}`);
  return {
    model: quantizedModel(kind, {
      "model.safetensors": bytes.fill(255, start, start + (key === "weight_format" ? 1 : 4)),
    }),
  };
}

const withConfig = (kind, quantization_config) => ({
  model: quantizedModel(kind, { "config.json": { quantization_config } }),
});

it.each([
  [/for gptq, and only bitsandbytes and FP8/, () => withConfig("nf4", { quant_method: "gptq" })],
  [/holds codes of int8/, () => withConfig("int8", { quant_method: "fp8" })],
  [/do not fit tiles of \[128,128\]/, () => withConfig("fp8-tiles", { quant_method: "fp8" })],
  [/weight.absmax is missing/, () => withReplaced("nf4", "weight.absmax", "weight.absmix")],
  [/do not fill the shape \[32,82\]/, () => withReplaced("nf4", '"shape": [32, 72]', '"shape": [32, 82]')],
  [/quant_state of .*blocksize/, () => withReplaced("nf4", '"blocksize": 64', '"blocksize": 48')],
  [/absmax is not \d+ values/, () => withReplaced("nf4", '"blocksize": 64', '"blocksize": 32')],
  [/no weight_scale/, () => withReplaced("fp8-tiles", "weight_scale_inv", "weight_scale_two")],
  [/weight_format is a tiled one/, () => withDamaged("int8", "weight_format")],
  [/up_proj.weight holds values that are not finite/, () => withDamaged("nf4", "weight.absmax")],
  [/up_proj.weight holds values that are not finite/, () => withDamaged("fp8-rows", "weight")],
  [/both set/, () => ({ model: dense, loadIn4bit: true, loadIn8bit: true })],
  [/needs LoRA/, () => ({ model: dense, loadIn8bit: true, usePeft: false })],
  [/stored in 4 bits.*`loadIn8bit: false`/, () => ({ model: quantizedModel("nf4"), loadIn8bit: true })],
  [/vLLM server would not have/, () => ({ model: dense, loadIn4bit: true, useVllm: true })],
  [/`useVllm` does not take a quantised/, () => ({ model: quantizedModel("fp8-rows"), useVllm: true })],
])("refuses with %s", async (message, source) => {
  const error = await load(source()).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(UserError);
  expect(error.message).toMatch(message);
});
