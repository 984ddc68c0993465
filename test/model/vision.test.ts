/** The vision models against Transformers and PEFT. test/fixtures/make_vision.py and make_families.py made the expected values. */
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { train } from "../../src/index.js";
import { TILE_QUERIES } from "../../src/model/nn/attention/tiles.js";
import { fitSize } from "../../src/model/vision/qwen-vision.js";
import { edited, expected, fixture, json, lines, scratch, VISION_FAMILIES } from "../support/files.js";
import { ENGINES, largestGap, load } from "../support/models.js";
import { promptsOf, tailLogProbs } from "../support/vision.js";
import { visionParity } from "./vision-parity.js";

describe.each(VISION_FAMILIES)("%s", visionParity);

it.each([
  [[70, 70], 1e7, [56, 56]],
  [[640, 480], 1e7, [644, 476]],
  [[4000, 3000], 401408, [728, 532]],
  [[10, 20], 1e7, [56, 84]],
])("Qwen2.5-VL sees %o under %d pixels as %o", ([width, height], most, wanted) => {
  expect(Object.values(fitSize({ width, height }, 28, 56 * 56, most))).toEqual(wanted);
});

it("reads Qwen2.5-VL as Transformers 4 stored it, and an adapter under the names of that time", async () => {
  const model = fixture("qwen2_5_vl", "model");
  const {
    text_config: { rope_parameters: rope, model_type, ...text },
    vision_config: { rope_parameters, ...tower },
    ...outer
  } = json(model, "config.json");
  const { size, ...pixels } = json(model, "processor_config.json").image_processor;
  const flat = {
    ...outer,
    ...text,
    tie_word_embeddings: true,
    rope_theta: rope.rope_theta,
    rope_scaling: { type: "mrope", mrope_section: rope.mrope_section },
    vision_config: tower,
  };
  const old = edited(model, {
    "config.json": JSON.stringify(flat),
    "processor_config.json": null,
    "preprocessor_config.json": JSON.stringify({
      ...pixels,
      min_pixels: size.shortest_edge,
      max_pixels: size.longest_edge,
    }),
    "chat_template.jinja": null,
    "chat_template.json": JSON.stringify({ chat_template: readFileSync(join(model, "chat_template.jinja"), "utf8") }),
  });
  const adapter = edited(fixture("qwen2_5_vl", "tower"));
  const bytes = readFileSync(join(adapter, "adapter_model.safetensors"));
  const length = Number(bytes.readBigUInt64LE());
  const header = bytes
    .toString("utf8", 8, 8 + length)
    .replaceAll("model.language_model.", "model.")
    .replaceAll("model.model.visual", "model.visual");
  bytes.write(header.padEnd(length), 8);
  writeFileSync(join(adapter, "adapter_model.safetensors"), bytes);
  const { rows, tail } = expected("qwen2_5_vl");
  const under = async (source) =>
    tailLogProbs(await load(source), (await promptsOf(source.model, rows)).prompts, tail, 1);
  expect(await under({ model: old, adapter })).toEqual(await under({ model, adapter: fixture("qwen2_5_vl", "tower") }));
});

const DATA = process.env.GRPO_MA_TEST_DATA;

it.skipIf(!DATA)("fills Qwen2.5-VL's own chat template", async () => {
  const template = readFileSync(join(DATA, "qwen2.5-tokenizer/chat_template.qwen2_5_vl.jinja"));
  const model = edited(fixture("qwen2_5_vl", "model"), { "chat_template.jinja": template });
  const { prompts, chat } = await promptsOf(model, [{ question: "Which?", images: ["tall.png", "tiny.png"] }]);
  const image = (tokens) => `<|vision_start|>${"<|image_pad|>".repeat(tokens)}<|vision_end|>`;
  expect(chat.tokenizer.decode(prompts[0].tokens)).toBe(
    `<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n<|im_start|>user\n${image(8)}${image(6)}Which?<|im_end|>\n<|im_start|>assistant\n`,
  );
});

it.each(["detection", "trajectory", "manipulation"])(
  "tells Qwen3-VL to answer %s in thousandths of each side",
  async (task) => {
    const options = {
      model: fixture("qwen3_vl", "model"),
      task,
      thoughts: 2,
      answers: 1,
      promptsPerStep: 1,
      maxSteps: 1,
      loraR: 2,
      scenes: 1,
      evalRows: 1,
    };
    const { out } = await train({
      ...options,
      out: scratch("run"),
      device: "cpu",
      sceneSize: 64,
      maxThoughtTokens: 2,
      maxAnswerTokens: 2,
    });
    expect(lines(out, "rollouts.jsonl")[0].frame).toEqual({ width: 1000, height: 1000 });
    expect(lines(out, "examples.jsonl")[0].messages.at(-1).content).toContain("1000 across and 1000 down");
  },
);

it.skipIf(ENGINES.length < 2)(
  "keeps Gemma's windows and images whole where plain attention cuts a long prompt into tiles",
  async () => {
    const model = fixture("gemma3", "model");
    const content = [
      { type: "text", text: "ab ".repeat(165) },
      { type: "image" },
      { type: "text", text: "c".repeat(90) },
    ];
    const { prompts } = await promptsOf(model, [{ prompt: [{ role: "user", content }], images: ["wide.png"] }]);
    const [{ start, count }] = prompts[0].views;
    expect([start < TILE_QUERIES, start + count > TILE_QUERIES]).toEqual([true, true]);
    const under = async ([, on]) => tailLogProbs(await load({ model }, on), prompts, expected("gemma3").tail, 1);
    expect(largestGap(await under(ENGINES[0]), await under(ENGINES[1]))).toBeLessThan(1e-5);
  },
);
