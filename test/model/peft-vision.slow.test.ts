import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { expect, it } from "vitest";
import { exportModel, train } from "../../src/index.js";
import { ALL_VISION_FAMILIES, dataFile, edited, expected, fixture, json, scratch } from "../support/files.js";
import { largestGap, load } from "../support/models.js";
import { smallRun } from "../support/runs.js";
import { promptsOf, tailLogProbs } from "../support/vision.js";

const model = fixture("qwen2_5_vl", "model");
const mixedRows = () =>
  dataFile(
    expected("qwen2_5_vl").rows.map((row) => ({ ...row, images: row.images.map((name) => fixture("images", name)) })),
  );
const visionRun = (changes) => smallRun({ model, data: mixedRows(), promptsPerStep: 4, loraR: 2, ...changes });

it.skipIf(!process.env.GRPO_MA_PYTHON)(
  "writes adapters and models that PEFT and Transformers load",
  { timeout: 120_000 },
  async () => {
    const {
      rows: [row],
      tail,
    } = expected("qwen2_5_vl");
    const folders = [];
    for (const base of ALL_VISION_FAMILIES.map((family) => fixture(family, "model"))) {
      const trained = async (changes) =>
        (await train(visionRun({ model: base, learningRate: 0.02, maxSteps: 1, ...changes }))).checkpoint;
      const [text, tower] = [await trained({}), await trained({ trainVisionTower: true })];
      expect(json(text, "adapter_config.json").target_modules.join()).not.toMatch(/visual|vision/);
      folders.push(
        ...[text, tower, (await exportModel({ model: tower, out: scratch("merged") })).out].map((folder) => [
          folder,
          base,
        ]),
      );
    }
    const args = [
      "test/support/vision_peer.py",
      fixture("images", row.images[0]),
      row.question,
      JSON.stringify(tail),
      ...folders.map(([folder]) => folder),
    ];
    const theirs = JSON.parse(execFileSync(process.env.GRPO_MA_PYTHON, args, { encoding: "utf8", stdio: "pipe" }));
    for (const [i, [folder, base]] of folders.entries()) {
      const ours = async (source) =>
        tailLogProbs(await load({ model: source }), (await promptsOf(base, [row])).prompts, tail, 1);
      expect(largestGap(await ours(folder), theirs[i]), `${base} ${folder}`).toBeLessThan(1e-4);
      expect(largestGap(await ours(base), theirs[i])).toBeGreaterThan(0.01);
    }
  },
);

const qwenTurn = `<|im_start|>user\n<|vision_start|>${"<|image_pad|>".repeat(6)}<|vision_end|>Which?<|im_end|>\n<|im_start|>assistant\n`;
const gemmaImage = `\n\n<start_of_image>${"<image_soft_token>".repeat(16)}<end_of_image>\n\n`;

it.skipIf(!process.env.GRPO_MA_PYTHON).each([
  ["qwen3_vl", "qwen3_vl", qwenTurn],
  ["qwen3_5", "qwen3_5_think", `${qwenTurn}<think>\n`],
  ["gemma4", "gemma4", `<bos><|turn>user\n<|image>${"<|image|>".repeat(63)}<image|>Which?<turn|>\n<|turn>model\n`],
  ["gemma3", "gemma3", `<bos><start_of_turn>user\n${gemmaImage}Which?<end_of_turn>\n<start_of_turn>model\n`],
])("puts an image into the published template of %s, which TRL ships", async (family, name, text) => {
  const find = "import importlib.util as u; print(u.find_spec('trl').submodule_search_locations[0])";
  const trl = execFileSync(process.env.GRPO_MA_PYTHON, ["-c", find], { encoding: "utf8" }).trim();
  const template = readFileSync(`${trl}/chat_templates/${name}.jinja`);
  const folder = edited(fixture(family, "model"), { "chat_template.jinja": template });
  const { prompts, chat } = await promptsOf(folder, [{ question: "Which?", images: ["tiny.png"] }]);
  expect(chat.tokenizer.decode(prompts[0].tokens)).toBe(text);
});
