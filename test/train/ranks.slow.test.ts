/** Several ranks do what one process does. */
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { evaluate, sft, train } from "../../src/index.js";
import { dataFile, edited, file, fixture, json, lines, scratch, storedFloats } from "../support/files.js";
import { relativeError } from "../support/models.js";
import { acrossNamespaces, freePort, hasNamespaces, rankVariables, start, underTorchrun } from "../support/ranks.js";
import { FOR_SFT, letters, ROWS, smallCommand } from "../support/runs.js";

const onRanks = (count, words) => start([...words, "--nproc", `${count}`]);
const aloneWith = ({ words, ...options }, run = train) =>
  run({ ...options, threads: undefined, out: scratch("alone") });

/** With no clipping, Adam's first moment is a weighted sum of the steps' raw gradients. */
const raw = { maxGradNorm: 0, adapter: fixture("qwen2", "adapter"), learningRate: 1e-4, adamEpsilon: 1e-3 };

function expectSameRun(out, alone) {
  const moments = (folder) =>
    Object.entries(storedFloats(join(folder, `checkpoint-${alone.step}`, "optimizer.safetensors"))).flatMap(
      ([name, values]) => (name.endsWith("exp_avg") ? values : []),
    );
  expect(relativeError(moments(out), moments(alone.out))).toBeLessThan(1e-4);
  const rounded = (folder, log) =>
    readFileSync(join(folder, log), "utf8")
      .trimEnd()
      .split("\n")
      .map((line) =>
        JSON.parse(line, (key, value) => {
          if (/time|num_tokens/.test(key)) return undefined;
          return folder === alone.out && typeof value === "number" ? expect.closeTo(value, 3) : value;
        }),
      );
  for (const log of ["metrics.jsonl", "rollouts.jsonl", "eval.jsonl"]) {
    if (existsSync(join(alone.out, log))) expect(rounded(out, log)).toEqual(rounded(alone.out, log));
  }
}

/** Rates are too small for `expectSameRun` to tell apart. The search starts at 1e-4, and ends at 1e-2 if it finds nothing. */
function expectSameSearch(out, alone) {
  const [ours, wanted] = [out, alone.out].map((folder) =>
    lines(folder, "metrics.jsonl").map((line) => line.learning_rate),
  );
  expect(ours).toEqual(wanted);
  expect(ours[0]).toSatisfy((rate) => rate > 0 && rate !== 1e-4 && rate < 1e-2);
}

function expectSuccess({ status, stderr }) {
  expect(status, stderr).toBe(0);
}

describe("--nproc", () => {
  it.each([
    [
      "two ranks with unequal shares, and dapo's token counts",
      2,
      { promptsPerStep: 3, lossType: "dapo", evalData: "rows" },
    ],
    ["three ranks that divide two prompts' thoughts, with a reused rollout", 3, { numIterations: 2, maxSteps: 3 }],
    [
      "three ranks that divide stratified siblings, in shapes that auto chooses",
      3,
      { siblingSampling: "stratified", topK: 3, thoughts: "auto", answers: "auto", autoMaxThoughts: 6 },
    ],
    ["three ranks of which one is idle", 3, { promptsPerStep: 1, thoughts: 2, resampleRounds: 1 }],
  ])("gives one process's gradient and logs on %s", async (_, count, changes) => {
    const run = smallCommand({ ...raw, ...changes, evalData: changes.evalData && dataFile(ROWS) });
    const result = await onRanks(count, run.words).done;
    expectSuccess(result);
    expect(result.stdout.match(/Last checkpoint/g)).toHaveLength(1);
    expectSameRun(run.out, await aloneWith(run));
  });

  it("divides images, and adds up a trained tower's gradient", async () => {
    const data = dataFile(
      ["wide.png", "tall.png"].map((name) => ({ question: "hello", image: fixture("images", name) })),
    );
    const vision = {
      model: fixture("qwen2_5_vl", "model"),
      adapter: fixture("qwen2_5_vl", "tower"),
      trainVisionTower: true,
    };
    const run = smallCommand({ ...raw, ...vision, data, promptsPerStep: 1, numIterations: 2 });
    expectSuccess(await onRanks(2, run.words).done);
    expectSameRun(run.out, await aloneWith(run));
  });

  it("chooses one process's learning rate on three ranks that have a teacher", async () => {
    // A low temperature makes the small random model easy to move.
    const taught = { teacher: fixture("qwen2", "model"), temperature: 0.1, thoughts: 6, maxSteps: 4 };
    const run = smallCommand({ ...raw, ...taught, learningRate: "auto" });
    expectSuccess(await onRanks(3, run.words).done);
    const alone = await aloneWith(run);
    expectSameSearch(run.out, alone);
    expectSameRun(run.out, alone);
  });

  // An adapter barely moves the small random model, so the search would end at its cap.
  it.each([
    [1e-4, {}],
    ["auto", { usePeft: false, adapter: undefined }],
  ])("divides the rows of sft, at the rate %s", async (learningRate, weights) => {
    const data = dataFile(ROWS.map((row) => ({ ...row, completion: row.question.repeat(2) })));
    const run = smallCommand({ ...raw, ...FOR_SFT, data, promptsPerStep: 3, learningRate, ...weights }, "sft");
    expectSuccess(await onRanks(2, run.words).done);
    const alone = await aloneWith(run, sft);
    if (learningRate === "auto") expectSameSearch(run.out, alone);
    expectSameRun(run.out, alone);
  });

  it("divides the rows of eval", async () => {
    const { words, model, data } = smallCommand({ passAt: [2], samples: 3 }, "eval");
    const result = await onRanks(2, [...words, "--data", data, "--json"]).done;
    expectSuccess(result);
    const limits = { maxThoughtTokens: 6, maxAnswerTokens: 4, passAt: [2], samples: 3 };
    expect(JSON.parse(result.stdout)).toEqual(await evaluate({ model, data, task: letters, ...limits }));
  });
});

it.skipIf(!process.env.GRPO_MA_PYTHON)("trains under torchrun", async () => {
  const run = smallCommand(raw);
  expectSuccess(await underTorchrun(run.words));
  expectSameRun(run.out, await aloneWith(run));
});

it.skipIf(!hasNamespaces)("trains across two network namespaces", async () => {
  const run = smallCommand(raw);
  for (const result of await acrossNamespaces(run.words)) expectSuccess(result);
  expectSameRun(run.out, await aloneWith(run));
});

describe("a rank's fault", () => {
  async function twoRanks(first, second = first) {
    const port = await freePort();
    return [first, second].map((words, rank) => start(words, rankVariables(rank, 2, "127.0.0.1", port)));
  }

  it.each([
    ["dies", "SIGKILL", 3, /another rank has ended/],
    ["hangs", "SIGSTOP", 1, /rank 1 gave no sign of life for 4 s/],
  ])(
    "ends the other when it %s, and the run goes on with another number of ranks",
    async (_, signal, later, message) => {
      const run = smallCommand({ ...raw, maxSteps: 1e5, numIterations: 3, rankTimeout: 4 });
      const [first, second] = await twoRanks(run.words);
      await vi.waitFor(() => expect(lines(run.out, "metrics.jsonl").length).toBeGreaterThan(1), 60_000);
      second.child.kill(signal);
      const { status, stderr } = await first.done;
      expect([status, stderr]).toEqual([1, expect.stringMatching(message)]);
      const maxSteps = Number(stderr.match(/Saved step (\d+)/)[1]) + 3;
      expectSuccess(await onRanks(later, [...run.words, "--resume", "--max-steps", `${maxSteps}`]).done);
      expectSameRun(run.out, await aloneWith({ ...run, maxSteps }));
    },
  );

  it("saves the step before another rank's error, with the clock on and the ranks' dates apart", async () => {
    const task = file(
      "task.mjs",
      `import letters from ${JSON.stringify(fixture("letters.mjs"))};
      let calls = 0;
      const flaky = (all) => (process.env.RANK === "1" && ++calls > 3 ? Promise.reject(new Error("down")) : all.map(() => 0));
      export default { ...letters, batchRewards: { flaky } };`,
    );
    const template = "{{ strftime_now('%A %d') }} {{ messages[0].content }}";
    const model = edited(fixture("qwen2", "model"), { "chat_template.jinja": template });
    const run = smallCommand({ ...raw, model, task, maxSteps: 9, saveMinutes: 1e-9 });
    const port = await freePort();
    // These zones are 26 hours apart.
    const ranks = ["Etc/GMT+12", "Etc/GMT-14"].map((TZ, rank) =>
      start(run.words, { ...rankVariables(rank, 2, "localhost", port), TZ }),
    );
    const [first, second] = await Promise.all(ranks.map(({ done }) => done));
    expect([first.stderr, second.stderr]).toEqual([
      expect.stringContaining("Saved step 3."),
      expect.stringContaining("down"),
    ]);
    expect(readdirSync(run.out).filter((name) => name.startsWith("checkpoint"))).toEqual([
      "checkpoint-2",
      "checkpoint-3",
    ]);
    vi.useFakeTimers({ toFake: ["Date"], now: new Date(json(run.out, "config.json").startedAt) });
    onTestFinished(() => vi.useRealTimers());
    expectSameRun(run.out, await aloneWith({ ...run, maxSteps: 3 }));
  });

  it("is named when the ranks were given different work", async () => {
    const { words, out } = smallCommand();
    for (const rank of await twoRanks(words, [...words, "--beta", "0.5"])) {
      const { status, stderr } = await rank.done;
      expect([status, stderr]).toEqual([1, expect.stringContaining("Ranks 0 and 1 differ in --beta: 0.04 and 0.5")]);
    }
    expect(existsSync(out)).toBe(false);
  });
});
