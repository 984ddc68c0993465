/** The names and layouts under which weights and adapters are stored. */
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { exportModel, train } from "../../src/index.js";
import { listTensors, writeTensors } from "../../src/model/hub/safetensors.js";
import {
  dataFile,
  edited,
  expected,
  fixture,
  json,
  lines,
  scratch,
  storedFloats,
  VISION_FAMILIES,
} from "../support/files.js";
import { findStored, largestGap, load, onHub, sequenceLogProbs, tensorsOf } from "../support/models.js";
import { contentOf, smallRun } from "../support/runs.js";

const namesIn = (folder, file = "model.safetensors") => [...listTensors(join(folder, file)).keys()].sort();
const adaptedBy = async (changes) =>
  namesIn(
    (await train(smallRun({ maxSteps: 1, loraR: 2, ...changes }))).checkpoint,
    "adapter_model.safetensors",
  ).join();

/** A copy of a fixture whose weights `change` has edited, written in `dtype`. */
async function rewritten(family, change, dtype = "bfloat16") {
  const model = edited(fixture(family, "model"));
  writeTensors(
    join(model, "model.safetensors"),
    new Map(Object.entries(change(tensorsOf(await load({ model }))))),
    dtype,
  );
  return model;
}

it.each([...VISION_FAMILIES, "qwen3_moe", "phi3"])(
  "exports %s under the names that it is published with",
  async (family) => {
    const model = fixture(family, "model");
    const { out } = await exportModel({
      model,
      adapter: fixture(family, VISION_FAMILIES.includes(family) ? "tower" : "adapter"),
      out: scratch("merged"),
    });
    expect(namesIn(out)).toEqual(namesIn(model));
  },
);

it("resumes a checkpoint of Qwen2.5-VL that has Transformers 5's names, and exports it under the published ones", async () => {
  const options = smallRun({ model: fixture("qwen2_5_vl", "model"), usePeft: false, resume: true });
  const whole = await train({ ...options, out: scratch("whole") });
  const { checkpoint } = await train({ ...options, maxSteps: 1 });
  const nested = await rewritten("qwen2_5_vl", (weights) => weights);
  expect(namesIn(nested).join()).toContain("model.visual.");
  expect(namesIn((await exportModel({ model: nested, out: scratch("merged") })).out)).toEqual(namesIn(options.model));

  const weights = tensorsOf(await load({ model: checkpoint }));
  writeTensors(join(checkpoint, "model.safetensors"), new Map(Object.entries(weights)));
  // Checkpoints of that time had no checksums.
  const { checksums, ...state } = json(checkpoint, "state.json");
  writeFileSync(join(checkpoint, "state.json"), JSON.stringify(state));
  const warnings = [];
  const resumed = await train(options, {
    onProgress: (event) => event.type === "warning" && warnings.push(event.message),
  });
  expect(warnings.join()).not.toMatch(/damaged/);
  expect(contentOf(resumed)).toEqual(contentOf(whole));
});

it("ties a head that is stored as a copy or alone, and keeps one that differs, but not in a run that dropped it", async () => {
  const { tokens } = expected("qwen2");
  const wanted = sequenceLogProbs(await load({ model: fixture("qwen2", "model") }), tokens);
  const both = await rewritten("qwen2", (weights) => ({
    ...weights,
    "lm_head.weight": weights["model.embed_tokens.weight"],
  }));
  const alone = await rewritten("qwen2", ({ "model.embed_tokens.weight": table, ...rest }) => ({
    ...rest,
    "lm_head.weight": table,
  }));
  for (const model of [both, alone]) {
    expect((await findStored({ model })).weights.has("lm_head.weight")).toBe(false);
    expect(sequenceLogProbs(await load({ model }), tokens)).toEqual(wanted);
  }
  const model = edited(fixture("llama", "model"), { "config.json": { tie_word_embeddings: true } });
  const { out } = await exportModel({ model, out: scratch("merged") });
  expect([namesIn(out), json(out, "config.json").tie_word_embeddings]).toEqual([namesIn(model), false]);
});

it("exports a config's numbers as they were written, since Transformers tells 0.0 from 0", async () => {
  const model = fixture("granitemoehybrid", "model");
  const { out } = await exportModel({ model, out: scratch("merged") });
  expect(readFileSync(join(out, "config.json"), "utf8")).toMatch(/"time_step_limit": \[\s*0\.0,/);
  expect(json(out, "config.json")).toEqual({ ...json(model, "config.json"), dtype: "float32", torch_dtype: "float32" });
});

it("reads experts in stacks, and PEFT's all-linear adapter on those", async () => {
  const { tokens, settings, base, stacked } = expected("qwen3_moe");
  const model = edited(fixture("qwen3_moe", "model"), {
    "model.safetensors": readFileSync(fixture("qwen3_moe", "stacked.safetensors")),
  });
  expect(namesIn(model)).toContain("model.layers.0.mlp.experts.gate_up_proj");
  const gap = async (source, wanted) =>
    largestGap(sequenceLogProbs(await load(source), tokens, settings.temperature), wanted);
  const adapter = fixture("qwen3_moe", "stacked");
  const { out } = await exportModel({ model, adapter, out: scratch("merged") });
  expect(await gap({ model }, base)).toBeLessThan(1e-4);
  expect(await gap({ model, adapter }, stacked)).toBeLessThan(1e-4);
  expect(await gap({ model: out }, stacked)).toBeLessThan(1e-4);
  expect(namesIn(out)).toEqual(namesIn(fixture("qwen3_moe", "model")));
});

it("adapts experts and the head only when they are asked for", async () => {
  const model = fixture("qwen3_moe", "model");
  const parts = async (loraTargetModules) => {
    const names = await adaptedBy({ model, loraTargetModules });
    return ["q_proj", "1.mlp.up_proj", "experts.4.up_proj", "mlp.gate.", "lm_head"].map(
      (part) => +names.includes(part),
    );
  };
  expect(await parts(undefined)).toEqual([1, 1, 0, 0, 0]);
  expect(await parts(["all-linear", "gate", "gate_proj", "up_proj", "down_proj"])).toEqual([1, 1, 1, 1, 0]);
  expect(await parts(["lm_head"])).toEqual([0, 0, 0, 0, 1]);
});

it("refuses an adapter that brings a changed head", async () => {
  const bytes = readFileSync(fixture("phi3", "head/adapter_model.safetensors"));
  bytes.writeFloatLE(
    3,
    listTensors(fixture("phi3", "head/adapter_model.safetensors")).get("base_model.model.lm_head.base_layer.weight")
      .start,
  );
  const adapter = edited(fixture("phi3", "head"), { "adapter_model.safetensors": bytes });
  await expect(load({ model: fixture("phi3", "model"), adapter })).rejects.toThrow("lm_head that differs");
});

it("takes an adapter on the Hub as the model, and resumes from it", async () => {
  const model = fixture("qwen2", "model");
  const adapter = edited(fixture("qwen2", "adapter"), { "adapter_config.json": { base_model_name_or_path: model } });
  const options = smallRun({ model: onHub("org/tuned", adapter), resume: true });
  await train({ ...options, maxSteps: 1 });
  const { checkpoint, out } = await train(options);
  expect(json(out, "config.json")).toMatchObject({ model, adapter: "org/tuned" });
  const weightsOf = (folder) => storedFloats(join(folder, "adapter_model.safetensors"));
  expect(weightsOf(checkpoint)).toEqual(weightsOf((await train(smallRun({ model, adapter }))).checkpoint));
  await expect(load({ model: "org/absent" })).rejects.toThrow("org/absent is not on this machine");
});

it("takes a step with LoRA in the tower alone and a row with no image", async () => {
  const options = {
    model: fixture("qwen2_5_vl", "model"),
    trainVisionTower: true,
    loraTargetModules: ["qkv"],
    loraR: 2,
  };
  const data = dataFile([{ question: "hello" }, { question: "hello", image: fixture("images", "tiny.png") }]);
  const { out } = await train(smallRun({ ...options, data, promptsPerStep: 1 }));
  expect(
    lines(out, "metrics.jsonl")
      .map((line) => line.grad_norm > 0)
      .sort(),
  ).toEqual([false, true]);
});
