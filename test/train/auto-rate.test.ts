import { describe, expect, it, vi } from "vitest";
import { sft, train } from "../../src/index.js";
import { AdamW } from "../../src/model/nn/adamw.js";
import { paths } from "../../src/rollout/tree.js";
import { lines } from "../support/files.js";
import { load, sequenceLogProbs } from "../support/models.js";
import { collector, contentOf, letters, ROWS, smallRun } from "../support/runs.js";

/** A low temperature makes the small random model as sure of its tokens, and as easy to move, as a pretrained one. */
const TEMPERATURE = 0.1;
const TARGET = 0.45;
const autoRun = (changes) =>
  smallRun({ learningRate: undefined, beta: 0, temperature: TEMPERATURE, thoughts: 6, ...changes });
const ratesOf = ({ out }) => lines(out, "metrics.jsonl").map((line) => line.learning_rate);
const weightsOf = (run) => contentOf(run)[0];

/** The shift of a run's last update, from flat sequences under its checkpoint and the sampler's own log-probabilities. */
async function lastShift({ out, step, checkpoint }) {
  const model = await load({ model: checkpoint });
  const odds = (p) => p / (1.0001 - p);
  let [moved, tokens] = [0, 1];
  for (const { tree } of lines(out, "rollouts.jsonl").filter((line) => line.step === step)) {
    for (const path of paths(tree).filter((nodes) => nodes.at(-1).advantage !== 0)) {
      const { logprobs } = path.at(-1);
      const after = sequenceLogProbs(model, [...tree.tokens, ...path.flatMap((node) => node.tokens)], TEMPERATURE);
      for (const [i, before] of logprobs.entries()) {
        if (before === null) continue;
        const [p, q] = [before, after.at(i - logprobs.length)].map(Math.exp);
        moved += Math.abs(Math.log(odds(q) / odds(p)));
        tokens += (1 - p) / (1.0001 - p);
      }
    }
  }
  return moved / tokens;
}

describe("the learning rate auto", () => {
  it.each([
    ["rank 4", { loraR: 4 }],
    ["rank 64", { loraR: 64 }],
    ["dropout", { loraDropout: 0.3 }],
    ["every weight", { usePeft: false }],
  ])("gives the first update the same effect with %s", async (_, changes) => {
    const shift = await lastShift(await train(autoRun({ maxSteps: 1, ...changes })));
    expect(shift).toBeGreaterThan(TARGET / 1.25);
    expect(shift).toBeLessThan(TARGET * 1.25);
  });

  it.each([
    ["train", train, {}],
    ["sft", sft, { data: ROWS.map((row) => ({ ...row, completion: "<think>hello</think>" })) }],
  ])("takes AdamW's very update at the rate that %s logs", async (name, command, changes) => {
    const own =
      name === "sft" ? { thoughts: undefined, answers: undefined, beta: undefined, temperature: undefined } : {};
    const options = { maxSteps: 1, weightDecay: 0.1, maxGradNorm: 0.01, ...changes, ...own };
    const auto = await command(autoRun(options));
    const fixed = await command(autoRun({ ...options, learningRate: ratesOf(auto)[0] }));
    expect(weightsOf(auto)).toEqual(weightsOf(fixed));
  });

  it("falls with the updates, under the schedule", async () => {
    const rates = ratesOf(await train(autoRun({ maxSteps: 4, lrSchedulerType: "linear" })));
    const shares = [1, 0.75 / Math.sqrt(1.1), 0.5 / Math.sqrt(1.2), 0.25 / Math.sqrt(1.3)];
    expect(rates.map((rate) => rate / rates[0])).toEqual(shares.map((share) => expect.closeTo(share, 9)));
  });

  it("waits for a step that has something to learn from, also with a KL term", async () => {
    let calls = 0;
    const accuracy = (sample) => (calls++ < 48 ? 0 : letters.rewards.accuracy(sample));
    const run = await train(autoRun({ maxSteps: 3, beta: 0.04, task: { ...letters, rewards: { accuracy } } }));
    expect(ratesOf(run).slice(0, 2)).toEqual([0, 0]);
    expect(await lastShift(run)).toBeGreaterThan(TARGET / 1.25);
  });

  it("resumes bit for bit, also after a stop while an update was being tried", async () => {
    // Only a step with many responses is checked this early.
    const large = { maxSteps: 6, promptsPerStep: 4, thoughts: 8 };
    const whole = await train(autoRun(large));
    const [options, stop, { preview }] = [autoRun(large), new AbortController(), AdamW.prototype];
    const spy = vi.spyOn(AdamW.prototype, "preview").mockImplementation(function (...args) {
      if (this.updates > 0) stop.abort(new Error("stopped"));
      return preview.apply(this, args);
    });
    await expect(train(options, { signal: stop.signal })).rejects.toThrow("stopped");
    spy.mockRestore();
    expect(contentOf(await train({ ...options, resume: true }))).toEqual(contentOf(whole));
  });

  it("checks few steps, and always one whose gradient spikes", async () => {
    let scale = 1;
    const task = { ...letters, rewards: { accuracy: (sample) => scale * letters.rewards.accuracy(sample) } };
    const options = autoRun({ task, scaleRewards: "none", scaleThoughts: "none", maxGradNorm: 0, maxSteps: 1 });
    await train(options);
    using preview = vi.spyOn(AdamW.prototype, "preview");
    await train({ ...options, maxSteps: 2, resume: true });
    expect(preview).not.toHaveBeenCalled();
    scale = 100;
    await train({ ...options, maxSteps: 3, resume: true });
    expect(preview).toHaveBeenCalled();
  });

  it("shortens an update that leaps, and lowers the rate after it", async () => {
    // The first gradients are far below Adam's epsilon, so they get a rate that is much too high for the later ones.
    let scale = 1e-3;
    const task = { ...letters, rewards: { accuracy: (sample) => scale * letters.rewards.accuracy(sample) } };
    const unscaled = { task, scaleRewards: "none", scaleThoughts: "none", maxGradNorm: 0, adamEpsilon: 1e-3 };
    const options = autoRun({ ...unscaled, usePeft: false, promptsPerStep: 5, thoughts: 8, maxSteps: 1 });
    const [first] = ratesOf(await train(options));
    scale = 1e3;
    const { messages, onProgress } = collector();
    const leapt = await train({ ...options, maxSteps: 2, resume: true }, { onProgress });
    expect(messages.join("\n")).toContain("Step 2 would have changed the model too much");
    expect(await lastShift(leapt)).toBeLessThan(TARGET * 1.25);
    const [, second, third] = ratesOf(await train({ ...options, maxSteps: 3, resume: true }));
    expect(Math.max(second, third)).toBeLessThan(0.8 * first);
  });
});
