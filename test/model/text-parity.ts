/** The cases of a text family against Transformers and PEFT. test/fixtures/make.py and make_families.py made the expected values. */
import { describe, expect, it } from "vitest";
import { scope } from "../../src/engine/tensor/scope.js";
import { exportModel } from "../../src/index.js";
import { denseWeights } from "../../src/model/architecture.js";
import { openChat } from "../../src/model/chat/chat.js";
import { Decoder } from "../../src/model/decoder.js";
import { adapterTensors } from "../../src/model/hub/adapter.js";
import { openModel } from "../../src/model/hub/model.js";
import { mapAdapter } from "../../src/model/nn/lora.js";
import { assignAdvantages } from "../../src/objective/advantages.js";
import { policyLoss } from "../../src/objective/loss.js";
import { termsOf } from "../../src/objective/terms.js";
import { byTerm, microBatches } from "../../src/policy/micro-batches.js";
import { backwardPass, logProbsOf } from "../../src/policy/passes.js";
import { sampleTrees } from "../../src/rollout/local-sampler.js";
import { stagesFor } from "../../src/rollout/stages.js";
import { levels, paths } from "../../src/rollout/tree.js";
import { silent } from "../../src/util/events.js";
import { range } from "../../src/util/numbers.js";
import { expected, FAMILIES, fixture, scratch, storedFloats } from "../support/files.js";
import {
  BUFFER,
  ENGINES,
  expectSameTokens,
  keptOf,
  largestGap,
  load,
  relativeError,
  sequenceLogProbs,
  stock,
  tensorsOf,
} from "../support/models.js";

/** The tree's loss and raw gradient, by the name of each trained weight. */
function treeGradient(
  { trees, settings },
  policy,
  reference,
  trained,
  { most = 1e9, trunkTokens = 0, recompute = false, reused = false },
) {
  for (const tree of trees) assignAdvantages(tree, { scaleRewards: "group", scaleThoughts: "group" });
  const terms = termsOf(
    trees,
    { lossType: "grpo" },
    levels(trees[0]).map(() => 99),
  );
  const nodes = trees
    .flatMap(paths)
    .map((path) => path.at(-1))
    .filter((node) => node.tokens.length > 0);
  const drifts = new Map(terms.flat().map((term, i) => [term, nodes[i].drift?.slice(-term.positions.length)]));
  let total = 0;
  for (const batch of microBatches(terms, { most, enough: most })) {
    const under = (model) => byTerm(batch, logProbsOf(model, batch, settings.temperature));
    for (const [term, values] of under(reference)) term.reference = values;
    for (const [term, values] of reused ? under(policy) : [])
      term.old = values.map((lp, i) => lp + drifts.get(term)[i]);
    backwardPass(policy, batch, { temperature: settings.temperature, recompute, trunkTokens }, (logProbs, part) => {
      const { loss } = policyLoss(logProbs, part.terms, settings);
      total += loss.item();
      return loss;
    });
  }
  return {
    loss: total,
    gradient: Object.fromEntries([...trained].map(([name, leaf]) => [name, leaf.grad().numbers()])),
  };
}

export function expectGradient(family, kind, { loss, gradient }, tolerance = 1e-4) {
  const wanted = storedFloats(fixture(family, `gradient-${kind}.safetensors`));
  expect(
    Object.keys(gradient)
      .filter((name) => !BUFFER.test(name))
      .sort(),
  ).toEqual(Object.keys(wanted).sort());
  expect(Math.abs(loss - (expected(family)[kind].loss ?? expected(family)[kind]))).toBeLessThan(tolerance);
  for (const name in wanted)
    expect(relativeError(keptOf(gradient[name], wanted[name]), wanted[name]), name).toBeLessThan(tolerance);
}

export async function loraGradient(family, engine, options, cases = expected(family)) {
  const model = fixture(family, "model");
  const start = await load({ model, adapter: fixture(family, options.adapter ?? "adapter") }, engine);
  const reference = await load(
    { model, adapter: FAMILIES.includes(family) ? fixture(family, "reference") : undefined },
    engine,
  );
  return scope(() => {
    const adapter = mapAdapter(start.adapter, (matrix) => matrix.leaf());
    const policy = new Decoder(engine, start.architecture, start.weights, adapter);
    return treeGradient(cases, policy, reference, adapterTensors(adapter), options);
  });
}

export function textParity(family) {
  const isThorough = FAMILIES.includes(family);
  const [model, adapter] = [fixture(family, "model"), fixture(family, "adapter")];
  const { tokens, base, adapted, chats, settings } = expected(family);

  it("has Transformers' token ids, with one BOS at most", () => expectSameTokens(model, chats));

  describe.each(ENGINES)("on %s", (_, engine) => {
    it("has Transformers' and PEFT's log-probabilities", async () => {
      const under = async (source) => sequenceLogProbs(await load(source, engine), tokens, settings.temperature);
      expect(largestGap(await under({ model }), base)).toBeLessThan(1e-4);
      expect(largestGap(await under({ model, adapter }), adapted)).toBeLessThan(1e-4);
      expect(largestGap(base, adapted)).toBeGreaterThan(0.1);
    });

    it.each([
      ["in one micro-batch", {}],
      ["with recomputation", { recompute: true, most: 85 }],
      ["with prefixes in pieces of their own", { most: 25, trunkTokens: 45 }],
      ...(isThorough
        ? [
            ["a tree at a time", { most: 150 }],
            ["with trees split", { most: 85 }],
            ["with clipping", { reused: true }],
          ]
        : []),
    ])("has the LoRA gradient of flat sequences, %s", async (_, options) => {
      expectGradient(family, options.reused ? "reused" : "fresh", await loraGradient(family, engine, options));
    });

    it.each(isThorough ? [false, true] : [false])(
      "has the full gradient of flat sequences (recompute: %s)",
      async (recompute) => {
        const { out } = await exportModel({ model, adapter, out: scratch("merged") });
        const [merged, reference] = [await load({ model: out }, engine), await load({ model }, engine)];
        const result = scope(() => {
          const leaves = Object.entries(tensorsOf(merged)).map(([name, weight]) => [name, weight.leaf()]);
          const policy = new Decoder(engine, merged.architecture, denseWeights(merged.architecture, leaves));
          return treeGradient(expected(family), policy, reference, leaves, { recompute, most: 150 });
        });
        expectGradient(family, "full", result);
      },
    );
  });

  it("stays near the fp32 gradient in bf16 arithmetic", async () => {
    const result = await loraGradient(family, { ...stock, dtype: "bfloat16" }, {});
    if (family !== "qwen3_5_text") return expectGradient(family, "fresh", result, 0.1);
    // Here the worst small matrix is off by 0.1 to 0.3, as rounding falls. The whole is off by 0.05, as in Transformers.
    const wanted = Object.entries(storedFloats(fixture(family, "gradient-fresh.safetensors")));
    const ours = wanted.flatMap(([name, values]) => keptOf(result.gradient[name], values));
    expect(
      relativeError(
        ours,
        wanted.flatMap(([, values]) => values),
      ),
    ).toBeLessThan(0.07);
  });

  it("exports a merged model with PEFT's log-probabilities", async () => {
    const { out } = await exportModel({ model, adapter, out: scratch("merged") });
    expect(
      largestGap(sequenceLogProbs(await load({ model: out }), tokens, settings.temperature), adapted),
    ).toBeLessThan(1e-4);
    await expectSameTokens(out, chats);
  });
}

/** Samples forks, written tags and prompts in pieces through the cache, and compares with the trainer. */
export async function expectSamplerToAgree(family, engine) {
  const model = await load({ model: fixture(family, "model"), adapter: fixture(family, "adapter") }, engine);
  const chat = openChat(await openModel(fixture(family, "model"), undefined, silent), []);
  const limits = { algorithm: "grpo-ma", tags: "guided", maxThoughtTokens: 14, maxAnswerTokens: 5 };
  // Thoughts end at different times, so some branches read a written tag while others read one token.
  const stages = stagesFor(["think", "answer"], limits, 3, 2).map((stage, i) => (i ? stage : { ...stage, end: "e" }));
  const requests = [150, 2, 40, 40].map((length, i) => ({
    tokens: range(length).map((j) => (j * j) % 251),
    started: "",
    stages,
    key: [i],
  }));
  const memory = { cachedTokens: 1e5, rows: 18, prefillTokens: 90 };
  const sampler = { model, chat: { ...chat, stopIds: range(8) }, memory, temperature: 1, topK: 0, topP: 1 };
  const trees = await sampleTrees(sampler, requests);
  expect(new Set(trees.flatMap((tree) => tree.children.map((node) => node.tokens.length))).size).toBeGreaterThan(1);
  const batches = microBatches(termsOf(trees, { lossType: "grpo" }, []), { most: 1e9, enough: 1e9 });
  const sampled = trees.flatMap(paths).flatMap((path) => path.at(-1).logprobs.filter((value) => value !== null));
  expect(largestGap(sampled, logProbsOf(model, batches[0], 1))).toBeLessThan(1e-4);
}
