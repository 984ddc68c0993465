import { execFileSync } from "node:child_process";
import { expect, it } from "vitest";
import { exportModel, train } from "../../src/index.js";
import { dataFile, expected, fixture, json, scratch } from "../support/files.js";
import { largestGap, load } from "../support/models.js";
import { smallRun } from "../support/runs.js";
import { promptsOf, tailLogProbs } from "../support/vision.js";

const FAMILIES = ["qwen2_5_vl", "idefics3"];
const model = fixture("qwen2_5_vl", "model");
const mixedRows = () =>
  dataFile(
    expected("qwen2_5_vl").rows.map((row) => ({ ...row, images: row.images.map((name) => fixture("images", name)) })),
  );
const visionRun = (changes) => smallRun({ model, data: mixedRows(), promptsPerStep: 4, loraR: 2, ...changes });

it.skipIf(!process.env.GRPO_MA_PYTHON)("writes adapters and models that PEFT and Transformers load", async () => {
  const {
    rows: [row],
    tail,
  } = expected("qwen2_5_vl");
  const folders = [];
  for (const base of FAMILIES.map((family) => fixture(family, "model"))) {
    const trained = async (changes) =>
      (await train(visionRun({ model: base, learningRate: 0.02, ...changes }))).checkpoint;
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
    expect(largestGap(await ours(folder), theirs[i])).toBeLessThan(1e-4);
    expect(largestGap(await ours(base), theirs[i])).toBeGreaterThan(0.01);
  }
});
