/** Against Transformers and PEFT. test/fixtures/make.py and make_families.py made the expected values. */
import { describe, expect, it } from "vitest";
import { bridge } from "../../src/engine/tensor/bridge.js";
import { exportModel } from "../../src/index.js";
import { expected, fixture, json, scratch, storedFloats, TEXT_FAMILIES } from "../support/files.js";
import { ENGINES, expectSameTokens, largestGap, load, relativeError, sequenceLogProbs } from "../support/models.js";
import { expectGradient, loraGradient, textParity } from "./text-parity.js";

bridge().setThreads(2);

describe.each(TEXT_FAMILIES)("%s", textParity);

it.each(ENGINES)(
  "gives PEFT's log-probabilities and gradient with an adapter on a tied head, on %s",
  async (_, engine) => {
    const { tokens, settings, head } = expected("phi3");
    const source = { model: fixture("phi3", "model"), adapter: fixture("phi3", "head") };
    const { out } = await exportModel({ ...source, out: scratch("merged") });
    expect(json(out, "config.json").tie_word_embeddings).toBe(false);
    for (const each of [source, { model: out }])
      expect(
        largestGap(sequenceLogProbs(await load(each, engine), tokens, settings.temperature), head.logProbs),
      ).toBeLessThan(1e-4);
    expectGradient("phi3", "head", await loraGradient("phi3", engine, { adapter: "head" }));
  },
);

it.each(ENGINES)("gives the flat gradient of trees with three levels, on %s", async (_, engine) => {
  const deep = json(fixture("qwen2", "deep.json"));
  const wanted = storedFloats(fixture("qwen2", "gradient-deep.safetensors"));
  for (const options of [{}, { most: 40, recompute: true }]) {
    const { loss, gradient } = await loraGradient("qwen2", engine, options, deep);
    expect(loss).toBeCloseTo(deep.loss, 4);
    for (const name in wanted) expect(relativeError(gradient[name], wanted[name]), name).toBeLessThan(1e-4);
  }
});

it("reads a model that Transformers 4 saved in shards as the one that 5 saved whole", async () => {
  const { tokens, chats } = expected("llama");
  const [old, current] = [fixture("llama", "version4"), fixture("llama", "model")];
  expect(json(old, "config.json")).toHaveProperty("rope_theta");
  expect(json(old, "tokenizer_config.json")).toHaveProperty("chat_template");
  expect(json(current, "config.json")).toHaveProperty("rope_parameters");
  expect(sequenceLogProbs(await load({ model: old }), tokens)).toEqual(
    sequenceLogProbs(await load({ model: current }), tokens),
  );
  await expectSameTokens(old, chats);
});
