import { execFileSync } from "node:child_process";
import { expect, it } from "vitest";
import { exportModel, train } from "../../src/index.js";
import { ALL_TEXT_FAMILIES, expected, fixture, scratch } from "../support/files.js";
import { largestGap, load, sequenceLogProbs } from "../support/models.js";
import { smallRun } from "../support/runs.js";

const CASES = [
  ...ALL_TEXT_FAMILIES.map((family) => [family, {}]),
  ["qwen3", { loraTargetModules: ["v_proj", "layers.1.mlp.up_proj"] }],
  ["qwen2", { loraTargetModules: ["all-linear", "lm_head"], loraR: 4 }],
  ["qwen3_moe", { loraTargetModules: ["all-linear", "gate", "gate_proj", "up_proj", "down_proj"], loraR: 4 }],
  ["qwen3_5_moe_text", { loraTargetModules: ["gate_proj", "down_proj", "shared_expert_gate"] }],
  ["qwen3_moe", { adapter: fixture("qwen3_moe", "stacked") }],
];

it.runIf(process.env.GRPO_MA_PYTHON)(
  "writes checkpoints and exports that PEFT and Transformers compute alike",
  { timeout: 120_000 },
  async () => {
    const { tokens } = expected("mistral");
    const folders = [];
    for (const [family, changes] of CASES) {
      const model = fixture(family, "model");
      const { checkpoint } = await train(smallRun({ model, learningRate: 0.01, ...changes }));
      const { out } = await exportModel({ model: checkpoint, out: scratch("merged") });
      folders.push([checkpoint, checkpoint, model], [out, checkpoint, model]);
    }
    const full = (await train(smallRun({ usePeft: false }))).checkpoint;
    folders.push([full, full, fixture("qwen2", "model")]);
    const args = ["test/support/peer.py", JSON.stringify(tokens), ...folders.map(([folder]) => folder)];
    const theirs = JSON.parse(execFileSync(process.env.GRPO_MA_PYTHON, args, { encoding: "utf8", stdio: "pipe" }));
    for (const [i, [folder, trained, base]] of folders.entries()) {
      expect(
        largestGap(sequenceLogProbs(await load({ model: trained }), tokens), theirs[i]),
        `${base} ${folder}`,
      ).toBeLessThan(1e-4);
      expect(largestGap(sequenceLogProbs(await load({ model: base }), tokens), theirs[i])).toBeGreaterThan(0.01);
    }
  },
);
