/** A resumed run equals an uninterrupted one, bit for bit. */
import { appendFileSync, cpSync, mkdirSync, readdirSync, readFileSync, rmSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { sft, train } from "../../src/index.js";
import { dataFile, edited, fixture, scratch } from "../support/files.js";
import { collector, contentOf, FOR_SFT, letters, ROWS, smallRun } from "../support/runs.js";

const sixSteps = (changes) => smallRun({ maxSteps: 6, loraR: 4, evalData: dataFile(ROWS), evalSteps: 1, ...changes });

describe("resuming", () => {
  it.each([
    ["in mid-epoch", 2, {}],
    ["at an epoch's edge", 5, { promptsPerStep: 1 }],
    ["inside a reused rollout", 2, { numIterations: 3 }],
    ["with dropout, decay and a warm-up", 3, { loraDropout: 0.2, weightDecay: 0.1, warmupSteps: 4 }],
    ["with every weight trained", 3, { usePeft: false }],
    ["with plain GRPO", 3, { algorithm: "grpo", tags: "guided" }],
  ])("is exact %s", async (_, stop, changes) => {
    const options = sixSteps(changes);
    const whole = await train({ ...options, out: scratch("whole") });
    await train({ ...options, maxSteps: stop });
    expect(contentOf(await train({ ...options, resume: true }))).toEqual(contentOf(whole));
  });

  it("keeps a starting adapter as the reference, even once its folder is gone", async () => {
    const options = sixSteps({ adapter: edited(fixture("qwen2", "adapter")) });
    const whole = await train({ ...options, out: scratch("whole") });
    await train({ ...options, maxSteps: 3 });
    rmSync(options.adapter, { recursive: true });
    expect(contentOf(await train({ ...options, resume: true }))).toEqual(contentOf(whole));
  });

  it.each([3e-3, "auto"])("is exact for sft at the rate %s", async (learningRate) => {
    const options = sixSteps({ ...FOR_SFT, task: "math", learningRate });
    const whole = await sft({ ...options, out: scratch("whole") });
    await sft({ ...options, maxSteps: 2 });
    expect(contentOf(await sft({ ...options, resume: true }))).toEqual(contentOf(whole));
  });

  it("passes over half-written checkpoints, and neither loses nor doubles a line", async () => {
    const options = sixSteps({ saveSteps: 2, evalSteps: 2, lrSchedulerType: "cosine" });
    const whole = await train({ ...options, out: scratch("whole") });
    cpSync(whole.out, options.out, { recursive: true });
    truncateSync(join(options.out, "checkpoint-6/optimizer.safetensors"), 100);
    rmSync(join(options.out, "checkpoint-4/state.json"));
    mkdirSync(join(options.out, "checkpoint-4.1a2b.partial"));
    appendFileSync(join(options.out, "metrics.jsonl"), '{"step": 7, "lo');
    const hooks = collector();
    expect(contentOf(await train({ ...options, resume: true }, hooks))).toEqual(contentOf(whole));
    expect(hooks.messages.filter((message) => /^(Passing|Resuming)/.test(message))).toEqual([
      expect.stringContaining("Passing over checkpoint-6, since optimizer.safetensors does not match its checksum."),
      expect.stringContaining("Passing over checkpoint-4, since state.json is missing."),
      "Resuming after step 2.",
    ]);
    const setAside = "checkpoint-4 checkpoint-6 eval.jsonl examples.jsonl metrics.jsonl rollouts.jsonl".split(" ");
    expect(readdirSync(options.out)).toEqual(
      [...readdirSync(whole.out), ...setAside.map((name) => `${name}.set-aside`)].sort(),
    );
  });

  it("is exact after a reward has failed", async () => {
    const options = sixSteps({ evalSteps: undefined, resume: true });
    const whole = await train({ ...options, out: scratch("whole") });
    let calls = 0;
    const accuracy = (sample) => (calls++ < 30 ? letters.rewards.accuracy(sample) : Promise.reject(new Error("down")));
    await expect(train({ ...options, task: { ...letters, rewards: { accuracy } } })).rejects.toThrow("down");
    expect(contentOf(await train(options))).toEqual(contentOf(whole));
  });

  it("takes a setting that the stored config lacks to be at its default", async () => {
    const options = smallRun({ resume: true });
    const { out } = await train(options);
    const older = edited(out, { "config.json": { topK: undefined } });
    expect((await train({ ...options, out: older, maxSteps: 3 })).step).toBe(3);
  });

  it("shows a finished run without training", async () => {
    const options = sixSteps();
    const first = await train(options);
    const before = readFileSync(join(first.out, "metrics.jsonl"), "utf8");
    expect(await train({ out: options.out, task: letters, resume: true })).toEqual(first);
    expect(readFileSync(join(first.out, "metrics.jsonl"), "utf8")).toBe(before);
  });

  it("refuses other settings and other rows, naming the difference, but takes moved rows", async () => {
    const options = smallRun({ resume: true });
    await train(options);
    await expect(train({ ...options, beta: 0.1 })).rejects.toThrow("`beta` was 0.04 and is now 0.1");
    await expect(train({ ...options, data: dataFile(ROWS.slice(1)) })).rejects.toThrow(
      "the rows of `data` have changed",
    );
    expect((await train({ ...options, data: dataFile(ROWS), maxSteps: 3 })).step).toBe(3);
  });
});
