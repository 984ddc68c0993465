/** Against Transformers and PEFT: the families that have only one case in the quick tests, and the others' costly cases. */
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { exportModel, train } from "../../src/index.js";
import { listTensors, readTensor, writeTensors } from "../../src/model/hub/safetensors.js";
import { sizeForTokens } from "../../src/model/vision/gemma4-vision.js";
import {
  edited,
  expected,
  FAMILIES,
  fixture,
  SLOW_TEXT_FAMILIES,
  SLOW_VISION_FAMILIES,
  scratch,
  storedFloats,
} from "../support/files.js";
import { BUFFER, ENGINES, largestGap, load, sequenceLogProbs } from "../support/models.js";
import { collector, contentOf, familyRun } from "../support/runs.js";
import { expectGradient, expectSamplerToAgree, loraGradient, textParity } from "./text-parity.js";
import { visionParity } from "./vision-parity.js";

describe.each(SLOW_TEXT_FAMILIES)("%s", (family) => {
  textParity(family);
  it.each(ENGINES)("samples as it trains, on %s", (_, engine) => expectSamplerToAgree(family, engine));
});

describe.each(SLOW_VISION_FAMILIES)("%s", visionParity);

describe.each(FAMILIES)("%s", (family) => {
  it.each(ENGINES)("has the LoRA gradient of flat sequences, a token at a time, on %s", async (_, engine) => {
    expectGradient(family, "fresh", await loraGradient(family, engine, { most: 1 }));
  });
});

it("reads PEFT's all-linear on Qwen3.5-MoE, adapts the same layers, and refuses LoRA on its stacks", async () => {
  const { tokens, settings, allLinear } = expected("qwen3_5_moe_text");
  const [model, adapter] = ["model", "all-linear"].map((name) => fixture("qwen3_5_moe_text", name));
  const ours = sequenceLogProbs(await load({ model, adapter }), tokens, settings.temperature);
  expect(largestGap(ours, allLinear)).toBeLessThan(1e-4);
  const namesIn = (folder) => [...listTensors(join(folder, "adapter_model.safetensors")).keys()].sort();
  expect(namesIn((await train(familyRun("qwen3_5_moe_text", { maxSteps: 1 }))).checkpoint)).toEqual(namesIn(adapter));
  const stacked = edited(adapter, { "adapter_config.json": { target_parameters: ["mlp.experts.down_proj"] } });
  await expect(load({ model, adapter: stacked })).rejects.toThrow("adapts routers or experts");
  const run = familyRun("qwen3_5_moe_text", { loraTargetModules: ["gate"] });
  await expect(train(run)).rejects.toThrow('"gate" matches no linear layer');
});

it("leaves out an adapter's layers in a tower that is never run, with a warning", async () => {
  const [model, adapter] = ["model", "adapter"].map((name) => fixture("mistral3", name));
  const [wider, hooks] = [edited(adapter), collector()];
  const matrices = [...listTensors(join(adapter, "adapter_model.safetensors"))].map(([name, entry]) => [
    name,
    { shape: entry.shape, make: () => readTensor(name, entry, "float32", "cpu") },
  ]);
  const inTower = "base_model.model.model.vision_tower.transformer.layers.0.attention.q_proj.lora_A.weight";
  writeTensors(join(wider, "adapter_model.safetensors"), new Map([...matrices, [inTower, matrices[0][1]]]));
  const { out } = await exportModel({ model, adapter: wider, out: scratch("merged") }, hooks);
  const { tokens, settings, adapted } = expected("mistral3");
  expect(largestGap(sequenceLogProbs(await load({ model: out }), tokens, settings.temperature), adapted)).toBeLessThan(
    1e-4,
  );
  expect(hooks.messages.join()).toContain("also adapts layers that are not run here");
});

it.each(["gemma4", "mistral3", "qwen3_5_moe", "qwen3_vl_moe"])(
  "fully fine-tunes %s, resumes it, and exports every weight of the published file in its shape",
  async (family) => {
    const shapesIn = (folder) =>
      Object.fromEntries(
        Array.from(listTensors(join(folder, "model.safetensors")), ([name, { shape }]) => [name, shape]),
      );
    const options = familyRun(family, { usePeft: false, resume: true, weightDecay: 0.1 });
    const whole = await train({ ...options, out: scratch("whole") });
    await train({ ...options, maxSteps: 1 });
    expect(contentOf(await train(options))).toEqual(contentOf(whole));
    const exported = async (model) => (await exportModel({ model, saveDtype: "float32", out: scratch("merged") })).out;
    const [before, after] = [await exported(options.model), await exported(whole.checkpoint)];
    expect(shapesIn(after)).toEqual(shapesIn(options.model));
    const buffersIn = (folder) =>
      Object.entries(storedFloats(join(folder, "model.safetensors"))).filter(([name]) => BUFFER.test(name));
    expect(Object.fromEntries(buffersIn(after))).toEqual(Object.fromEntries(buffersIn(before)));
  },
);

it.each([
  [
    [640, 480],
    [912, 672],
  ],
  [
    [10, 10],
    [768, 768],
  ],
  [
    [5000, 10],
    [13440, 48],
  ],
])("Gemma 4 sees %o as %o", ([width, height], wanted) => {
  expect(Object.values(sizeForTokens({ width, height }, 48, 280))).toEqual(wanted);
});
