/** Calls that overlap on one local sampler. Each must get the trees that a sampler of its own gives it. */
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { bridge } from "../../src/engine/tensor/bridge.js";
import { openChat } from "../../src/model/chat/chat.js";
import { Decoder } from "../../src/model/decoder.js";
import { openModel } from "../../src/model/hub/model.js";
import { CallQueue, sampleTrees } from "../../src/rollout/local-sampler.js";
import { paths } from "../../src/rollout/tree.js";
import { silent } from "../../src/util/events.js";
import { range } from "../../src/util/numbers.js";
import { fixture } from "../support/files.js";
import { largestGap, load } from "../support/models.js";

const ROOMY = { cachedTokens: 8192, rows: 64, prefillTokens: 512 };
const PLAIN = { temperature: 1, topK: 0, topP: 1 };
const SHARED = range(150).map((i) => 10 + ((7 * i) % 90));

const request = (key, { tokens = SHARED, limit = 12, branches = 2, ...rest } = {}) => ({
  tokens,
  started: "",
  stages: [{ branches, limit }],
  key: [key],
  ...rest,
});

async function setUp(family = "llama", { failsAt, ...changes } = {}) {
  const folder = fixture(family, "model");
  const chat = { ...openChat(await openModel(folder, undefined, silent), []), stopIds: [] };
  const inputs = { model: await load({ model: folder }), chat, memory: { ...ROOMY }, ...changes };
  const queue = new CallQueue(inputs);
  const [passes, actions] = [[], new Map()];
  const stage = Decoder.prototype.stage;
  const spy = vi.spyOn(Decoder.prototype, "stage").mockImplementation(function (layout, rows, options, upload) {
    const { decoding, cache } = options.sampling;
    const slots = cache.pool(
      this.architecture.blocks.flatMap((block) => block.cacheStates).find(({ per }) => per === "token"),
    );
    passes.push({ tokens: layout.tokens.length, decoding, cachedTokens: slots.size(0) - cache.pageSize });
    actions.get(passes.length)?.();
    failsAt?.(passes.length, passes.at(-1).cachedTokens);
    return stage.call(this, layout, rows, options, upload);
  });
  onTestFinished(() => spy.mockRestore());
  return {
    passes,
    sample: (requests, options) => queue.sample(requests, { sampling: PLAIN, ...options }),
    /** Settles as `action` does, which is called during the pass of this number. */
    during: (pass, action) => new Promise((resolve) => actions.set(pass, () => resolve(action()))),
    async expectAsAlone(trees, requests, sampling = PLAIN) {
      const nodesOf = (some) => some.flatMap(paths).map((path) => path.at(-1));
      const [found, wanted] = [nodesOf(trees), nodesOf(await sampleTrees({ ...inputs, ...sampling }, requests))];
      expect(found.map((node) => node.tokens)).toEqual(wanted.map((node) => node.tokens));
      const logProbsOf = (nodes) => nodes.flatMap((node) => node.logprobs);
      expect(largestGap(logProbsOf(found), logProbsOf(wanted))).toBeLessThan(1e-4);
    },
  };
}

describe("a call that is made while another runs", () => {
  it.each([
    ["llama", 3],
    // A recurrent layer has no state for the middle of a sequence.
    ["qwen3_5", 143],
  ])("joins the batch of %s, and prefills %i tokens", async (family, prefilled) => {
    const { sample, during, passes, expectAsAlone } = await setUp(family);
    const [early, late] = [[request(0)], [request(1, { tokens: [...SHARED.slice(0, 140), 5, 6, 7] })]];
    const [first, second] = await Promise.all([sample(early), during(4, () => sample(late))]);
    expect(passes.filter(({ decoding }) => !decoding).map(({ tokens }) => tokens)).toEqual([150, prefilled]);
    // One after the other, they would take 24 passes.
    expect(passes).toHaveLength(16);
    expect(passes[9].tokens).toBe(4);
    const sizes = [...new Set(passes.map(({ cachedTokens }) => cachedTokens))];
    expect([sizes.length, sizes[0] + sizes[1]]).toEqual([2, ROOMY.cachedTokens]);
    await expectAsAlone(first, early);
    await expectAsAlone(second, late);
  });

  it("has its own temperature, top-k and top-p, also on the very same prompt", async () => {
    const { sample, passes, expectAsAlone } = await setUp();
    const changes = [{}, { temperature: 0 }, { temperature: 0.3 }, { topK: 2 }, { topP: 0.3 }];
    const settings = [...changes, { siblingSampling: "stratified" }].map((own) => ({ ...PLAIN, ...own }));
    const all = await Promise.all(settings.map((sampling) => sample([request(0)], { sampling })));
    expect([passes.length, passes[0].tokens]).toEqual([12, 150]);
    expect(new Set(all.map((trees) => JSON.stringify(trees))).size).toBe(6);
    for (const [i, trees] of all.entries()) await expectAsAlone(trees, [request(0)], settings[i]);
  });

  it("waits for room, so that many calls stay within the limits", async () => {
    const memory = { cachedTokens: 2048, rows: 8, prefillTokens: 64 };
    const { sample, during, passes, expectAsAlone } = await setUp("llama", { memory });
    const requests = range(12).map((i) => request(i, { tokens: SHARED.slice(0, 40 + 9 * i), limit: 3 + (i % 4) }));
    const trees = await Promise.all(
      requests.map((one, i) => (i === 0 ? sample([one]) : during(i, () => sample([one])))),
    );
    for (const { tokens, decoding, cachedTokens } of passes) {
      expect(tokens).toBeLessThanOrEqual(decoding ? memory.rows : memory.prefillTokens);
      expect(cachedTokens).toBeLessThanOrEqual(memory.cachedTokens);
    }
    await expectAsAlone(trees.flat(), requests);
  });

  it("gets the next batch if it is too large for this one's cache", async () => {
    const { sample, during, expectAsAlone } = await setUp("llama", { memory: { ...ROOMY, rows: 2 } });
    const large = [request(1, { branches: 5 })];
    const [, trees] = await Promise.all([sample([request(0)]), during(2, () => sample(large))]);
    await expectAsAlone(trees, large);
  });

  it("shares no cache with trees of earlier weights, and each tree names its weights", async () => {
    let updates = 3;
    const { sample, during, passes } = await setUp("llama", { policyVersion: () => updates });
    const afterUpdate = () => {
      updates++;
      return sample([request(1)]);
    };
    const trees = await Promise.all([sample([request(0)]), during(2, afterUpdate)]);
    expect(trees.flat().map((tree) => tree.policyVersion)).toEqual([3, 4]);
    expect(passes[12]).toMatchObject({ tokens: 150, decoding: false });
  });
});

describe("a call that ends early", () => {
  it("gives its room to a waiting call when it is aborted", async () => {
    const { sample, during, passes, expectAsAlone } = await setUp("llama", { memory: { ...ROOMY, rows: 4 } });
    const stop = new AbortController();
    const aborted = sample([request(0, { limit: 200 })], { signal: stop.signal }).catch((error) => error.message);
    const kept = [request(1, { limit: 30 }), request(2)];
    const [reason, trees] = await Promise.all([aborted, sample(kept), during(5, () => stop.abort(new Error("left")))]);
    expect(reason).toBe("left");
    expect([passes[5].decoding, passes.length]).toEqual([false, 31]);
    await expectAsAlone(trees, kept);
  });

  const episode = (exchange) => ({ startEpisode: () => ({ fork: (count) => Array(count).fill({ exchange }) }) });

  it("can be aborted while it waits for a tool, and holds up no other call", async () => {
    const { sample, passes } = await setUp();
    const [stop, before] = [new AbortController(), bridge().liveTensors()];
    const hung = sample([request(0, { limit: 2, ...episode(() => new Promise(() => {})) })], { signal: stop.signal });
    await vi.waitFor(() => expect(passes).toHaveLength(2));
    await sample([request(1)]);
    expect(passes[2].tokens).toBe(1);
    expect(bridge().liveTensors()).toBeGreaterThan(before);
    stop.abort(new Error("left"));
    await expect(hung).rejects.toThrow("left");
    expect(bridge().liveTensors()).toBe(before);
  });

  it("fails alone if its tool, its callback or its temperature is at fault", async () => {
    const { sample, expectAsAlone } = await setUp();
    const fault = (message) => () => {
      throw new Error(message);
    };
    const [sound, ...failed] = await Promise.allSettled([
      sample([request(0)]),
      sample([request(1, { limit: 2, ...episode(fault("tool")) })]),
      sample([request(2, { limit: 2 })], { onTree: fault("callback") }),
      sample([request(3)], { sampling: { ...PLAIN, temperature: 1e-45 } }),
      sample([request(4)], { signal: AbortSignal.abort(new Error("at once")) }),
    ]);
    const reasons = ["tool", "callback", expect.stringContaining("not finite"), "at once"];
    expect(failed.map(({ reason }) => reason.message)).toEqual(reasons);
    await expectAsAlone(sound.value, [request(0)]);
  });
});

it("holds no tensor once its last call has settled", async () => {
  const { sample, during } = await setUp();
  const before = bridge().liveTensors();
  for (const round of range(2)) {
    await Promise.all([sample([request(0)]), during(15 * round + 3, () => sample([request(1)]))]);
    expect(bridge().liveTensors()).toBe(before);
  }
});

describe("when memory runs out", () => {
  const runOut = () => {
    throw new Error("CUDA out of memory");
  };

  it("starts all calls again with half as much at a time, and later tries the full size", async () => {
    const { sample, during, passes, expectAsAlone } = await setUp("llama", {
      failsAt: (pass) => pass === 6 && runOut(),
    });
    const messages = [];
    const notify = ({ message }) => messages.push(message);
    const trees = await Promise.all([
      sample([request(0)], { notify }),
      during(2, () => sample([request(1)], { notify })),
    ]);
    expect(messages).toEqual([expect.stringContaining("Out of memory while sampling")]);
    await expectAsAlone(trees.flat(), [request(0), request(1)]);

    // The eighth batch that succeeds brings the planned limits back.
    passes.length = 6;
    for (const key of range(8)) await sample([request(key, { tokens: [...SHARED, ...SHARED], limit: 1 })]);
    expect(passes.slice(6).map(({ tokens }) => tokens)).toEqual([...range(7).flatMap(() => [256, 44]), 300]);
  });

  it("fails only the call whose tree cannot fit", async () => {
    const { sample, expectAsAlone } = await setUp("llama", {
      failsAt: (_, cachedTokens) => cachedTokens > 1000 && runOut(),
    });
    const [large, small] = await Promise.allSettled([sample([request(0, { limit: 900 })]), sample([request(1)])]);
    expect(large.reason.code).toBe("OUT_OF_MEMORY");
    await expectAsAlone(small.value, [request(1)]);
  });
});
