import { describe, expect, it, onTestFinished, vi } from "vitest";
import { scope } from "../../src/engine/tensor/scope.js";
import { tensor } from "../../src/engine/tensor/tensor.js";
import { Upload } from "../../src/engine/tensor/upload.js";
import { openChat } from "../../src/model/chat/chat.js";
import { Decoder } from "../../src/model/decoder.js";
import { openModel } from "../../src/model/hub/model.js";
import { Head } from "../../src/model/nn/head.js";
import { termsOf } from "../../src/objective/terms.js";
import { microBatches } from "../../src/policy/micro-batches.js";
import { logProbsOf } from "../../src/policy/passes.js";
import { stageDraws } from "../../src/rollout/draw.js";
import { sampleTrees } from "../../src/rollout/local-sampler.js";
import { stagesFor } from "../../src/rollout/stages.js";
import { leaves, levels, paths } from "../../src/rollout/tree.js";
import { silent } from "../../src/util/events.js";
import { range } from "../../src/util/numbers.js";
import { FAMILIES, fixture } from "../support/files.js";
import { device, ENGINES, engine, largestGap, load } from "../support/models.js";

const ROOMY = { cachedTokens: 1e5, rows: 99, prefillTokens: 512 };
const LIMITS = { algorithm: "grpo-ma", tags: "free", maxThoughtTokens: 40, maxAnswerTokens: 7 };

async function samplerFor(family, changes = {}, on = engine) {
  const source = { model: fixture(family, "model"), adapter: fixture(family, "adapter") };
  const chat = openChat(await openModel(source.model, undefined, silent), []);
  const stages = stagesFor(["think", "answer"], { ...LIMITS, ...changes }, 3, 4);
  const settings = { temperature: 0.8, topK: 0, topP: 1, memory: ROOMY, ...changes };
  return { model: await load(source, on), chat, stages, ...settings };
}

const requestsFor = ({ chat, stages }, seed = 0) =>
  ["hello", "hello there, user", "The sum is 12. ".repeat(9), "hello"].map((content, i) => ({
    tokens: chat.prompt([{ role: "user", content }]),
    started: "",
    stages,
    key: [seed, i],
  }));

const nodesOf = (trees) => trees.flatMap(paths).map((path) => path.at(-1));
const tokensOf = (trees) => nodesOf(trees).map((node) => node.tokens);

function expectTrainerAgrees({ model, temperature }, trees) {
  const trained = microBatches(termsOf(trees, { lossType: "grpo" }, [40, 7]), { most: 200, enough: 200 }).flatMap(
    (batch) => logProbsOf(model, batch, temperature),
  );
  const sampled = nodesOf(trees).flatMap((node) => node.logprobs.filter((logprob) => logprob !== null));
  expect(largestGap(sampled, trained)).toBeLessThan(1e-4);
}

function spyOnPasses() {
  const spy = vi.spyOn(Decoder.prototype, "stage");
  onTestFinished(() => spy.mockRestore());
  return spy;
}

describe.each(ENGINES)("sampler and trainer agree on %s", (_, on) => {
  const cases = [
    {},
    { tags: "guided" },
    { algorithm: "grpo" },
    { algorithm: "grpo", tags: "guided" },
    { topK: 2 },
    { topP: 0.3 },
  ];
  it.each(FAMILIES.flatMap((family) => cases.map((changes) => [family, changes])))("%s %j", async (family, changes) => {
    const sampler = await samplerFor(family, changes, on);
    expectTrainerAgrees(sampler, await sampleTrees(sampler, requestsFor(sampler)));
  });

  it("when branches end at different times", async () => {
    const sampler = await samplerFor("llama", {}, on);
    sampler.chat.stopIds = range(8);
    sampler.stages[0].end = "e";
    const trees = await sampleTrees(sampler, requestsFor(sampler));
    expect(new Set(trees.flatMap((tree) => tree.children).map((node) => node.finish))).toContain("eos");
    expect(new Set(trees.flatMap((tree) => tree.children).map((node) => node.finish))).toContain("tag");
    expectTrainerAgrees(sampler, trees);
  });
});

describe("sampling", () => {
  it("gives K thoughts and M answers that differ, whatever the checkpoint suggests", async () => {
    const sampler = await samplerFor("qwen2");
    const [tree] = await sampleTrees(sampler, requestsFor(sampler));
    expect(levels(tree).map((level) => level.length)).toEqual([3, 12]);
    expect(new Set(tree.children.map((node) => String(node.tokens))).size).toBe(3);
    expect(new Set(leaves(tree).map((node) => String(node.tokens))).size).toBeGreaterThan(6);
  });

  it("depends on the key, and not on batching", async () => {
    const sampler = await samplerFor("qwen3");
    const together = await sampleTrees(sampler, requestsFor(sampler));
    const apart = await sampleTrees(
      { ...sampler, memory: { cachedTokens: 0, rows: 0, prefillTokens: 7 } },
      requestsFor(sampler).reverse(),
    );
    expect(tokensOf(apart.reverse())).toEqual(tokensOf(together));
    expect(tokensOf([together[0]])).not.toEqual(tokensOf([together[3]]));
    expect(tokensOf(await sampleTrees(sampler, requestsFor(sampler, 1)))).not.toEqual(tokensOf(together));
  });

  it("gives stratified siblings the same tokens together, one at a time, and each thought alone", async () => {
    const sampler = await samplerFor("qwen3", { siblingSampling: "stratified", topK: 2 });
    const requests = requestsFor(sampler);
    const together = await sampleTrees(sampler, requests);
    expectTrainerAgrees(sampler, together);
    const tight = { ...sampler, memory: { cachedTokens: 0, rows: 0, prefillTokens: 7 } };
    expect(tokensOf(await sampleTrees(tight, requests))).toEqual(tokensOf(together));
    const parts = range(3).map((thought) => ({ ...requests[0], only: [thought] }));
    expect(tokensOf(await sampleTrees(tight, parts))).toEqual(tokensOf([together[0]]));
    const independent = await sampleTrees({ ...sampler, siblingSampling: "independent" }, requests);
    expect(tokensOf(independent)).not.toEqual(tokensOf(together));
  });

  it("never draws an id that has no token or stands for an image", async () => {
    const sampler = await samplerFor("qwen2", { temperature: 5 });
    const { bannedIds, tokenizer } = sampler.chat;
    expect(bannedIds).toHaveLength(22);
    expect(bannedIds).toContain(tokenizer.idOf("<|image_pad|>"));
    const banned = (trees) =>
      tokensOf(trees)
        .flat()
        .filter((id) => bannedIds.includes(id));
    const trees = await sampleTrees(sampler, requestsFor(sampler));
    expect(banned(trees)).toEqual([]);
    expectTrainerAgrees(sampler, trees);
    const unguarded = { ...sampler, chat: { ...sampler.chat, bannedIds: [] } };
    expect(banned(await sampleTrees(unguarded, requestsFor(sampler)))).not.toEqual([]);
  });

  it("computes a prompt, and identical branches, once", async () => {
    const sampler = await samplerFor("llama", { topK: 1 });
    const passes = spyOnPasses();
    const [request] = requestsFor(sampler);
    const [tree] = await sampleTrees(sampler, [request, request]);
    const response = tree.children[0].tokens.length + leaves(tree)[0].tokens.length;
    expect(passes.mock.calls.map(([layout]) => layout.tokens.length)).toEqual([
      request.tokens.length,
      ...Array(response - 1).fill(1),
    ]);
  });

  it("decodes every prompt's branches as one batch", async () => {
    const sampler = await samplerFor("llama");
    sampler.chat.stopIds = [];
    const passes = spyOnPasses();
    await sampleTrees(sampler, requestsFor(sampler));
    expect(passes.mock.calls.filter(([, , { sampling }]) => sampling.decoding)).toHaveLength(46);
    expect(passes.mock.calls[20][0].tokens).toHaveLength(12);
  });
});

describe("draws", () => {
  const floats = (values, ...shape) => tensor(values, "float32", device).reshape(...shape);
  const draw = (shares, settings, banned = []) =>
    scope(() => {
      const uniforms = range(1000).map((i) => (i + 0.5) / 1000);
      const all = { temperature: 1, topK: 0, topP: 1, ...settings };
      const upload = new Upload();
      const staged = stageDraws([uniforms], all, upload);
      upload.send(device);
      const head = new Head(engine, floats(shares.map(Math.log), -1, 1), 1);
      return staged.read(staged.compute(head, floats([1], 1, 1), tensor(banned, "int64", device)))[0];
    });
  const counts = (draws) => range(3).map((id) => draws.filter(({ token }) => token === id).length);

  it.each(ENGINES)("divide logits by the temperature on %s", (_, on) => {
    const logProbs = scope(() => new Head(on, floats([2, 1, 0], 3, 1), 0.5).distribution(floats([1], 1, 1)).numbers());
    expect(largestGap(logProbs, [-0.1429, -2.1429, -4.1429])).toBeLessThan(1e-4);
  });

  it.each([1000, 1024])("are those of one running sum over %i tokens, of which whole blocks are banned", (size) => {
    const shares = range(size).map((id) => 1 + ((id * id) % 17) ** 3);
    const banned = [...range(300, 100), ...range(200, size - 200)];
    let total = 0;
    const cumulative = shares.map((share, id) => {
      total += banned.includes(id) ? 0 : share;
      return total;
    });
    const wanted = range(1000).map((i) => cumulative.findIndex((sum) => sum > (total * (i + 0.5)) / 1000));
    expect(draw(shares, {}, banned).map(({ token }) => token)).toEqual(wanted);
  });

  it.each([
    [{}, [], [500, 300, 200]],
    [{ topK: 2 }, [], [625, 375, 0]],
    [{ topP: 0.6 }, [], [625, 375, 0]],
    [{ topP: 0.4 }, [], [1000, 0, 0]],
    [{}, [0], [0, 600, 400]],
    [{ temperature: 0 }, [0], [0, 1000, 0]],
  ])("follow %j with the bans %j, and report the full distribution", (settings, banned, wanted) => {
    const shares = [0.5, 0.3, 0.2];
    const draws = draw(shares, settings, banned);
    expect(counts(draws)).toEqual(wanted);
    for (const { token, logprob } of draws) expect(Math.exp(logprob)).toBeCloseTo(shares[token], 6);
    expect(draws[0].entropy).toBeCloseTo(1.029653, 5);
  });
});
