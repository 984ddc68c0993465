/** Servers that would sample from another policy, or fail late or with no word. All are the loopback mock. */
import { readdirSync } from "node:fs";
import { describe, expect, it, vi } from "vitest";
import { evaluate, train } from "../../src/index.js";
import { eagerModel } from "../support/episodes.js";
import { dataFile, fixture, lines, scratch } from "../support/files.js";
import { collector, letters, ROWS, smallRun } from "../support/runs.js";
import { isProbe, mockVllm } from "../support/vllm-mock.js";

const served = ({ options }, changes) => smallRun({ ...options, loraR: 2, promptsPerStep: 1, maxSteps: 1, ...changes });
const evaluated = ({ options }, changes) => {
  const limits = { maxThoughtTokens: 6, maxAnswerTokens: 4 };
  return evaluate({
    ...options,
    model: fixture("qwen2", "model"),
    task: letters,
    data: dataFile(ROWS),
    ...limits,
    ...changes,
  });
};

describe("a server that ignores", () => {
  it("the whole adapter is refused before anything is sampled, in training and in eval", async () => {
    const [mock, vllmAdapterFolder] = [await mockVllm({ dropsAdapters: true }), scratch()];
    await expect(train(served(mock, { vllmAdapterFolder }))).rejects.toThrow("drops the adapter's layers");
    await expect(evaluated(mock, { adapter: fixture("qwen2", "adapter") })).rejects.toThrow(
      "drops the adapter's layers",
    );
    expect([mock.sentTo("completions"), readdirSync(vllmAdapterFolder), mock.adapters.size]).toEqual([[], [], 0]);
  });

  it("the adapter only after a restart is refused then", async () => {
    const mock = await mockVllm();
    const fault = (_, body) => {
      if (mock.sentTo("completions").length !== 3 || isProbe(body) || mock.flags.dropsAdapters) return;
      mock.adapters.clear();
      mock.flags.dropsAdapters = true;
    };
    Object.assign(mock.flags, { fault });
    await expect(train(served(mock))).rejects.toThrow("drops the adapter's layers");
  });

  it("lm_head is refused with the flag that it lacks, and accepted with it", async () => {
    const [mock, onHead] = [await mockVllm(), { loraTargetModules: ["q_proj", "lm_head"] }];
    const refusal = /ignores the adapter on lm_head.*vllm serve .* --enable-lora-embedding-modules/s;
    await expect(train(served(mock, onHead))).rejects.toThrow(refusal);
    const fit = await mockVllm({ enableLoraEmbeddingModules: true });
    const { checkpoint } = await train(served(fit, onHead));
    await expect(evaluated(mock, { adapter: checkpoint })).rejects.toThrow(refusal);
    expect(await evaluated(fit, { adapter: checkpoint })).toEqual(await evaluated({}, { adapter: checkpoint }));
  });

  it("nothing is not blamed for an adapter that is still zero", async () => {
    const { checkpoint } = await train(smallRun({ maxSteps: 1, learningRate: 0 }));
    expect((await evaluated(await mockVllm(), { adapter: checkpoint })).metrics).toEqual((await evaluated({})).metrics);
  });
});

it("warns of each outage, also after one that ended in a restart", async () => {
  const [mock, hooks] = [await mockVllm(), collector()];
  const outages = () => hooks.messages.filter((message) => String(message).includes("is not answering")).length;
  const onProgress = (event) => {
    hooks.onProgress(event);
    if (/is not answering/.test(event.message)) mock.start();
  };
  // The server goes down at the first request of each step, with all of the step's requests waiting.
  const stopped = new Set();
  mock.flags.fault = (path, body) => {
    if (path !== "/v1/completions" || isProbe(body) || stopped.has(body.model)) return;
    stopped.add(body.model);
    mock.stop();
    return "hang";
  };
  await train(served(mock, { maxSteps: 2, vllmServerTimeout: 5 }), { onProgress });
  expect(outages()).toBe(2);
});

it("gives the server's reason at once if an adapter is refused with status 500", async () => {
  const fault = vi.fn((path) =>
    path.includes("/load_") ? [500, { error: { message: "expected target modules" } }] : undefined,
  );
  await expect(train(served(await mockVllm({ fault })))).rejects.toThrow(
    /could not load the adapter.*expected target modules/,
  );
  expect(fault.mock.calls.filter(([path]) => path.includes("/load_"))).toHaveLength(1);
});

it("names the cause if requests reach a server that did not get the adapter", async () => {
  const fault = (path) => (path.includes("/load_") ? [200, "Success"] : undefined);
  await expect(train(served(await mockVllm({ fault })))).rejects.toThrow(/several servers share.*--api-server-count 1/);
});

it("knows max_model_len from the start, and advises a limit with which the run fits", async () => {
  const wide = await train(served(await mockVllm(), { promptsPerStep: ROWS.length, thoughts: 2, answers: 1 }));
  const longest = Math.max(...lines(wide.out, "rollouts.jsonl").map(({ tree }) => tree.tokens.length));
  const mock = await mockVllm({ maxModelLen: longest + 9 });
  const advice = `at least ${longest + 10}, or pass \`maxPromptTokens: ${longest - 1}\``;
  await expect(train(served(mock))).rejects.toThrow(advice);
  await expect(evaluated(mock)).rejects.toThrow(advice);
  expect(mock.sentTo("completions")).toEqual([]);
  const shorter = { maxPromptTokens: longest - 1, longPrompts: "skip", promptsPerStep: ROWS.length, thoughts: 2 };
  expect((await train(served(mock, shorter))).step).toBe(1);
});

it("refuses a temperature over 2 in eval", async () => {
  await expect(evaluated(await mockVllm(), { temperature: 2.5, samples: 2 })).rejects.toThrow(
    "`temperature` of at most 2",
  );
});

it("ends an episode where its next turn might not fit within max_model_len", async () => {
  const model = eagerModel();
  const episodes = {
    model,
    task: fixture("episodes/task.mjs"),
    maxTurns: 3,
    maxResultTokens: 200,
    data: dataFile([ROWS[0]]),
  };
  const shape = { think: false, maxThoughtTokens: undefined, maxAnswerTokens: 12, thoughts: 8, answers: undefined };
  const needed = (mock) => mock.sentTo("completions").map(({ prompt, max_tokens }) => prompt.length + max_tokens);
  const roomy = await mockVllm({ model });
  await train(served(roomy, { ...episodes, ...shape }));
  const most = Math.max(...needed(roomy));
  expect(most).toBeGreaterThan(Math.min(...needed(roomy)));
  for (const [maxModelLen, isCut] of [
    [most, false],
    [most - 1, true],
  ]) {
    const mock = await mockVllm({ model, maxModelLen });
    await train(served(mock, { ...episodes, ...shape }));
    expect(needed(mock).length < needed(roomy).length).toBe(isCut);
  }
});
