import { describe, expect, it } from "vitest";
import { sft } from "../../../src/index.js";
import { fixture, lines, scratch } from "../../support/files.js";
import { cli } from "../../support/runs.js";

const model = fixture("qwen2_5_vl", "model");
describe("through the command line", () => {
  it.each([
    ["detection", "iou@0.5"],
    ["affordance", "success_rate"],
    ["demand", "success_rate"],
    ["trajectory", "frechet"],
    ["ocr-vqa", "anls"],
    ["manipulation", "success_rate"],
  ])("%s trains on generated scenes", async (task, metric) => {
    // A random model earns nothing, so the warm-up learns two scenes' answers by heart.
    const shared = {
      task,
      scenes: 2,
      sceneSize: 56,
      evalRows: 2,
      maxThoughtTokens: 1,
      maxAnswerTokens: 40,
      think: false,
      promptsPerStep: 2,
      device: "cpu",
    };
    const warm = await sft({
      ...shared,
      model,
      out: scratch("warm"),
      usePeft: false,
      learningRate: 0.02,
      maxSteps: 40,
    });
    const out = scratch("run");
    const flags = Object.entries({
      ...shared,
      think: undefined,
      model: warm.checkpoint,
      out,
      maxSteps: 2,
      thoughts: 16,
      temperature: 1.5,
      loraR: 2,
    })
      .filter(([, value]) => value !== undefined)
      .flatMap(([key, value]) => [`--${key.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`, value]);
    const { status, stderr } = cli(["train", ...flags, "--no-think"]);
    expect(status, stderr).toBe(0);
    const [first] = lines(out, "metrics.jsonl");
    expect(first["rewards/accuracy/mean"]).toBeGreaterThan(0);
    expect(first.grad_norm).toBeGreaterThan(0);
    expect(lines(out, "eval.jsonl")[1]).toHaveProperty([metric]);
    expect(lines(out, "examples.jsonl")[0].images).toMatchObject([{ width: 56, height: 56 }]);
  });
});
