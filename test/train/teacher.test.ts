import { statSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { scope } from "../../src/engine/tensor/scope.js";
import { op, tensor } from "../../src/engine/tensor/tensor.js";
import { train } from "../../src/index.js";
import { policyLoss } from "../../src/objective/loss.js";
import { planTraining } from "../../src/policy/memory/memory-plan.js";
import { paths } from "../../src/rollout/tree.js";
import { grpoWorkload } from "../../src/train/tree-sampling.js";
import { mean, sum } from "../../src/util/numbers.js";
import { fixture, json, lines } from "../support/files.js";
import { device, engine, load, sequenceLogProbs } from "../support/models.js";
import { contentOf, familyRun, letters, smallRun } from "../support/runs.js";
import { trainingOf } from "../support/stages.js";

/** These two models are of different families, and have one tokenizer. */
const [STUDENT, TEACHER] = [fixture("llama", "model"), fixture("granite", "model")];
const taught = (changes) => smallRun({ model: STUDENT, teacher: TEACHER, beta: 0, ...changes });
const divergences = ({ out }) => lines(out, "metrics.jsonl").map((line) => line.teacher_kl);

describe("a teacher", () => {
  it("adds the gradient of the reverse KL, in the mean over the policy's samples", () => {
    const [p, q] = [
      [0.1, 0.2, 0.3, 0.4],
      [0.5, 0.05, 0.25, 0.2],
    ];
    const terms = p.map((weight, v) => ({ positions: [1], advantage: 0, weight, teacher: [Math.log(q[v])] }));
    const settings = { beta: 0, epsilon: 0.2, epsilonHigh: 0.2, teacherWeight: 3 };
    const gradient = scope(() => {
      const logits = tensor(p.map(Math.log), "float32", device).leaf();
      policyLoss(op("log_softmax.int", logits, 0), terms, settings).loss.backward();
      return logits.grad().numbers();
    });
    const kl = sum(p.map((own, v) => own * Math.log(own / q[v])));
    expect(gradient).toEqual(p.map((own, v) => expect.closeTo(3 * own * (Math.log(own / q[v]) - kl), 5)));
  });

  it("logs the mean of lp − lp_teacher that flat sequences give", async () => {
    const run = await train(taught({ maxSteps: 1, temperature: 0.7 }));
    const teacher = await load({ model: TEACHER });
    const gaps = lines(run.out, "rollouts.jsonl").flatMap(({ tree }) =>
      paths(tree).flatMap((path) => {
        const { logprobs } = path.at(-1);
        const theirs = sequenceLogProbs(teacher, [...tree.tokens, ...path.flatMap((node) => node.tokens)], 0.7);
        return logprobs.flatMap((own, i) => (own === null ? [] : [own - theirs.at(i - logprobs.length)]));
      }),
    );
    expect(divergences(run)).toEqual([expect.closeTo(mean(gaps), 4)]);
  });

  it("draws the policy toward itself with no reward at all", async () => {
    const { out: teacher } = await train(smallRun({ model: STUDENT, maxSteps: 1, learningRate: 1e-2 }));
    const found = divergences(await train(taught({ teacher, task: { ...letters, rewards: {} }, maxSteps: 20 })));
    expect(mean(found.slice(-5))).toBeLessThan(0.8 * mean(found.slice(0, 2)));
  });

  it("may be a run, and resumes bit for bit in the middle of a rollout", async () => {
    const { out: teacher, checkpoint } = await train(smallRun({ model: TEACHER, maxSteps: 1 }));
    const options = taught({ teacher, numIterations: 2, maxSteps: 1 });
    expect(json((await train(options)).out, "config.json").teacher).toBe(checkpoint);
    const whole = await train(taught({ teacher, numIterations: 2, maxSteps: 3 }));
    expect(contentOf(await train({ ...options, maxSteps: 3, resume: true }))).toEqual(contentOf(whole));
  });

  it("reads images with its own tower", async () => {
    const options = familyRun("smolvlm", { trainVisionTower: false, maxSteps: 1 });
    expect(divergences(await train({ ...options, teacher: options.model }))).toEqual([expect.closeTo(0, 4)]);
  });

  it("counts in the memory plan", async () => {
    const training = await trainingOf("train", taught());
    const workload = grpoWorkload(training.settings, training.prompts);
    const peakWith = (teacher) =>
      planTraining(engine, { ...training, otherModels: [], teacher }, workload).estimate.peak;
    const weightBytes = statSync(join(TEACHER, "model.safetensors")).size;
    expect(peakWith(training.teacher) - peakWith(undefined)).toBeGreaterThan(0.9 * weightBytes);
  });

  it("is refused if its tokenizer differs, with the way that works for any model", async () => {
    await expect(train(taught({ teacher: fixture("gemma3_text", "model") }))).rejects.toMatchObject({
      code: "BAD_MODEL",
      message: expect.stringMatching(/another tokenizer.*predictions/s),
    });
  });
});
