import { execFileSync } from "node:child_process";
import { expect, it } from "vitest";
import { exportModel, train } from "../../src/index.js";
import { expected, FAMILIES, fixture, scratch } from "../support/files.js";
import { largestGap, load, sequenceLogProbs } from "../support/models.js";
import { smallRun } from "../support/runs.js";

it.runIf(process.env.GRPO_MA_PYTHON)(
  "writes checkpoints and exports that PEFT and Transformers compute alike",
  async () => {
    const { tokens } = expected("llama");
    const folders = [];
    for (const family of FAMILIES) {
      const model = fixture(family, "model");
      const loraTargetModules = family === "qwen3" ? ["v_proj", "layers.1.mlp.up_proj"] : undefined;
      const { checkpoint } = await train(smallRun({ model, loraTargetModules, maxSteps: 5 }));
      const { out } = await exportModel({ model: checkpoint, out: scratch("merged") });
      folders.push([checkpoint, checkpoint, model], [out, checkpoint, model]);
    }
    const full = (await train(smallRun({ usePeft: false }))).checkpoint;
    folders.push([full, full, fixture("qwen2", "model")]);
    const args = ["test/support/peer.py", JSON.stringify(tokens), ...folders.map(([folder]) => folder)];
    const theirs = JSON.parse(execFileSync(process.env.GRPO_MA_PYTHON, args, { encoding: "utf8", stdio: "pipe" }));
    for (const [i, [, trained, base]] of folders.entries()) {
      expect(largestGap(sequenceLogProbs(await load({ model: trained }), tokens), theirs[i])).toBeLessThan(1e-4);
      expect(largestGap(sequenceLogProbs(await load({ model: base }), tokens), theirs[i])).toBeGreaterThan(0.01);
    }
  },
);
