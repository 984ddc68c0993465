import { spawnSync } from "node:child_process";
import { createServer } from "node:http";
import { json as readBody } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { score, train } from "../../../src/index.js";
import { dataFile, file, lines } from "../../support/files.js";
import { cli, smallRun } from "../../support/runs.js";
import { plainTask, scoresOf } from "../../support/tasks.js";

const ROWS = [{ n: 1 }, { n: 2 }];
const scored = (task, settings) => scoresOf(task, ROWS, ["a", "b"], settings);
const asModule = (rest) => file("task.ts", `export default { prompt: () => "a", rewards: {}, ${rest} };`);

describe("rewards", () => {
  const rewards = { a: async () => 0.5, b: () => true, c: () => null };

  it("are weighted, combined and awaited, and may abstain", async () => {
    const first = async (task) => (await scored({ ...plainTask, rewards, ...task }))[0];
    expect(await first({ weights: { a: 4 } })).toEqual({ row: 0, reward: 3, rewards: { a: 0.5, b: 1, c: null } });
    expect((await first({ combine: ({ a, b }) => a * b })).reward).toBe(0.5);
    expect((await first({ rewards: { c: rewards.c } })).reward).toBeNull();
  });

  it("may take a whole batch, in a module too", async () => {
    const task = asModule(
      "schema: { parse: (row) => ({ n: () => row.n }) }, batchRewards: { rank: (all) => all.map(({ row }) => row.n() / all.length) }",
    );
    expect((await scored(task)).map((sample) => sample.reward)).toEqual([0.5, 1]);
    await expect(scored({ ...plainTask, batchRewards: { short: () => [1] } })).rejects.toThrow(
      '"short" must return a list with one value for each',
    );
  });

  it("run with bounded concurrency", async () => {
    let [running, most] = [0, 0];
    const slow = async () => {
      most = Math.max(most, ++running);
      await sleep(5);
      return running--;
    };
    await scoresOf({ ...plainTask, rewards: { slow } }, [{}], Array(20).fill("a"), { rewardConcurrency: 3 });
    expect(most).toBe(3);
  });

  const FAULTS = ["NaN", "Infinity", '"1"', "undefined", "JSON.parse('{')", "new Promise(() => {})"];
  const named = /The reward "bad" .* on .*rows.jsonl, line 2/;

  it.each([...FAULTS, "(() => { for (;;); })()", "Promise.resolve().then(() => { for (;;); })"])(
    "in a module name reward and row for %s",
    async (fault) => {
      const task = asModule(`rewards: { good: () => 1, bad: ({ row }) => (row.n === 2 ? ${fault} : 1) }`);
      await expect(scored(task, { rewardTimeout: 1 })).rejects.toThrow(named);
    },
  );

  it.each(FAULTS)("in an object name reward and row for %s", async (fault) => {
    const bad = new Function("{ row }", `return row.n === 2 ? ${fault} : 1`);
    await expect(scored({ ...plainTask, rewards: { bad } }, { rewardTimeout: 0.1 })).rejects.toThrow(named);
  });

  it("blame the busy reward, not one that waits on it", async () => {
    const task = asModule(
      "rewards: { waits: () => new Promise((done) => setTimeout(done, 500, 1)), busy: () => { for (;;); } }",
    );
    await expect(scored(task, { rewardTimeout: 1 })).rejects.toThrow('"busy" did not finish');
  });

  it("do not count the wait for other calls against the limit", async () => {
    const task = asModule(
      "rewards: { slow: () => { for (const end = Date.now() + 200; Date.now() < end; ); return 1; } }",
    );
    expect(await scoresOf(task, [{}], Array(10).fill("a"), { rewardTimeout: 1.5 })).toHaveLength(10);
  });

  it("may ask a judge behind HTTP, and ask again when it is busy or fails for a moment", async () => {
    const asked = {};
    const server = createServer(async (request, response) => {
      const { answer, reference } = await readBody(request);
      asked[answer] = [...(asked[answer] ?? []), Date.now()];
      const isFirst = asked[answer].length === 1;
      if (answer === "busy" && isFirst) response.writeHead(429, { "retry-after": "1" }).end();
      else if (answer === "failing" && isFirst) response.writeHead(502).end();
      else if (answer === "cut" && isFirst) response.destroy();
      else if (answer === "down") response.writeHead(503, { "retry-after": "0.01" }).end();
      else if (answer === "bad") response.writeHead(400).end("no such model");
      else response.end(JSON.stringify({ score: answer === "y" ? null : answer === reference ? 0.9 : 0.1 }));
    });
    await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
    onTestFinished(() => void [server.close().closeAllConnections(), vi.unstubAllEnvs()]);
    vi.stubEnv("JUDGE_URL", `http://127.0.0.1:${server.address().port}`);
    const judged = (...answers) =>
      scoresOf(
        "examples/judge.ts",
        [{ question: "q", answer: 4 }],
        answers.map((text) => `<answer>${text}</answer>`),
      );
    const samples = await judged("4", "y", "busy", "failing", "cut");
    expect(samples.map((sample) => sample.reward)).toEqual([0.9, null, 0.1, 0.1, 0.1]);
    expect(asked.busy[1] - asked.busy[0]).toBeGreaterThan(950);
    await expect(judged("down")).rejects.toThrow("the judge gave status 503");
    await expect(judged("bad")).rejects.toThrow("the judge gave status 400: no such model");
    expect([asked.down.length, asked.bad.length]).toEqual([7, 1]);
  });
});

describe.runIf(spawnSync(process.env.PYTHON || "python3", ["-V"]).status === 0)("Python rewards", () => {
  const SOURCE = `
import os
print("noise")
calls = 0
def plain(prompts, completions, solution, **kwargs):
    print("more noise")
    return [float(c == p + s) if s else None for p, c, s in zip(prompts, completions, solution)]
async def spoken(completions, **kwargs):
    return [len(c[0]["content"]) for c in completions]
def counted(completion_ids, trainer_state, log_metric, **kwargs):
    global calls
    calls += 1
    log_metric("calls", calls)
    return [calls * 1000 + trainer_state.global_step * 100 + len(ids) for ids in completion_ids]
def nan(completions, **kwargs): return [float("nan")] * len(completions)
def throws(**kwargs): return 1 / 0
def dies(**kwargs): os._exit(3)
def loops(**kwargs):
    while True: pass
`;
  const funcs = (...names) => {
    const path = file("rewards.py", SOURCE);
    return names.map((name) => `${path}:${name}`);
  };

  it("get TRL's arguments, and may print", () => {
    const data = dataFile([{ prompt: "é", solution: "b" }, { prompt: "c" }]);
    const predictions = dataFile([
      { row: 0, completion: "éb" },
      { row: 1, completion: "x" },
    ]);
    const { stdout, stderr } = cli([
      "score",
      "--data",
      data,
      "--predictions",
      predictions,
      "--reward-funcs",
      funcs("plain"),
      "--reward-weights",
      3,
      "--json",
    ]);
    expect(JSON.parse(stdout).samples.map((sample) => sample.reward)).toEqual([3, null]);
    expect(stderr).toContain("more noise");
  });

  it("get messages where the prompt has them, and may be async", async () => {
    const [sample] = await scoresOf(undefined, [{ prompt: [{ role: "user", content: "a" }] }], ["four"], {
      rewardFuncs: funcs("spoken"),
    });
    expect(sample.rewards).toEqual({ spoken: 4 });
  });

  it("live in one process through a run, beside a task's own rewards", async () => {
    const { out } = await train(smallRun({ rewardFuncs: funcs("counted"), algorithm: "grpo", promptsPerStep: 1 }));
    const leaves = lines(out, "rollouts.jsonl").map(({ tree }) => tree.children[0]);
    expect(leaves.map(({ rewards, tokens }) => rewards.counted - tokens.length)).toEqual([1000, 2100]);
    expect(leaves[0].reward).toBe(leaves[0].rewards.accuracy + leaves[0].rewards.counted);
  });

  it.each([
    ["nan", /"nan" returned 'nan' on .*line 1/],
    ["throws", /"throws" failed on .*line 1.*ZeroDivisionError.*rewards.py, line \d+/],
    ["dies", /"dies" failed .*has exited/],
    ["loops", /"loops" did not finish/],
    ["absent", /Cannot load the reward .*absent/],
  ])("are named when they fail: %s", async (name, message) => {
    await expect(
      scoresOf(undefined, [{ prompt: "a" }], ["b"], { rewardFuncs: funcs(name), rewardTimeout: 1 }),
    ).rejects.toThrow(message);
  });
});

it("score reports metrics and pass@k, and names a prediction for no row", async () => {
  const data = dataFile([
    { question: "q", answer: 1 },
    { question: "r", answer: 2 },
  ]);
  const predictions = (...rows) =>
    dataFile(rows.map(([row, value]) => ({ row, completion: `<answer>${value}</answer>` })));
  const { metrics, samples } = await score({
    task: "math",
    data,
    predictions: predictions([1, 2], [0, 5], [0, 6], [1, 3]),
    passAt: [2],
  });
  expect(metrics).toEqual({ accuracy: 0.25, format: 0, reward: 0.25, "pass@2": 0.5 });
  expect(samples[0]).toEqual({ row: 1, reward: 1, rewards: { format: 0, accuracy: 1 } });
  await expect(score({ task: "math", data, predictions: predictions([2, 1]) })).rejects.toThrow(
    "line 1: there is no row 2",
  );
});
