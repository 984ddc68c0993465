/** Against Transformers and PEFT. test/fixtures/make.py and make_families.py made the expected values. */
import { describe, expect, it } from "vitest";
import { bridge } from "../../src/engine/tensor/bridge.js";
import { scope } from "../../src/engine/tensor/scope.js";
import { exportModel } from "../../src/index.js";
import { denseWeights } from "../../src/model/architecture.js";
import { Decoder } from "../../src/model/decoder.js";
import { adapterTensors } from "../../src/model/hub/adapter.js";
import { mapAdapter } from "../../src/model/nn/lora.js";
import { assignAdvantages } from "../../src/objective/advantages.js";
import { policyLoss } from "../../src/objective/loss.js";
import { termsOf } from "../../src/objective/terms.js";
import { byTerm, microBatches } from "../../src/policy/micro-batches.js";
import { backwardPass, logProbsOf } from "../../src/policy/passes.js";
import { levels, paths } from "../../src/rollout/tree.js";
import { expected, FAMILIES, fixture, json, scratch, storedFloats, TEXT_FAMILIES } from "../support/files.js";
import {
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

bridge().setThreads(2);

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

function expectGradient(family, kind, { loss, gradient }, tolerance = 1e-4) {
  const wanted = storedFloats(fixture(family, `gradient-${kind}.safetensors`));
  expect(Object.keys(gradient).sort()).toEqual(Object.keys(wanted).sort());
  expect(Math.abs(loss - (expected(family)[kind].loss ?? expected(family)[kind]))).toBeLessThan(tolerance);
  for (const name in wanted)
    expect(relativeError(keptOf(gradient[name], wanted[name]), wanted[name]), name).toBeLessThan(tolerance);
}

async function loraGradient(family, engine, options, cases = expected(family)) {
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

describe.each(TEXT_FAMILIES)("%s", (family) => {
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
            ["a token at a time", { most: 1 }],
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
});

it.each(ENGINES)(
  "gives PEFT's log-probabilities and gradient with an adapter on a tied head, on %s",
  async (_, engine) => {
    const { tokens, settings, head } = expected("phi3");
    const source = { model: fixture("phi3", "model"), adapter: fixture("phi3", "head") };
    const { out } = await exportModel({ ...source, out: scratch("merged") });
    expect(json(out, "config.json").tie_word_embeddings).toBe(false);
    for (const each of [source, { model: out }])
      expect(
        largestGap(sequenceLogProbs(await load(each, engine), tokens, settings.temperature), head.logProbs),
      ).toBeLessThan(1e-4);
    expectGradient("phi3", "head", await loraGradient("phi3", engine, { adapter: "head" }));
  },
);

it.each(ENGINES)("gives the flat gradient of trees with three levels, on %s", async (_, engine) => {
  const deep = json(fixture("qwen2", "deep.json"));
  const wanted = storedFloats(fixture("qwen2", "gradient-deep.safetensors"));
  for (const options of [{}, { most: 40, recompute: true }]) {
    const { loss, gradient } = await loraGradient("qwen2", engine, options, deep);
    expect(loss).toBeCloseTo(deep.loss, 4);
    for (const name in wanted) expect(relativeError(gradient[name], wanted[name]), name).toBeLessThan(1e-4);
  }
});

it("reads a model that Transformers 4 saved in shards as the one that 5 saved whole", async () => {
  const { tokens, chats } = expected("llama");
  const [old, current] = [fixture("llama", "version4"), fixture("llama", "model")];
  expect(json(old, "config.json")).toHaveProperty("rope_theta");
  expect(json(old, "tokenizer_config.json")).toHaveProperty("chat_template");
  expect(json(current, "config.json")).toHaveProperty("rope_parameters");
  expect(sequenceLogProbs(await load({ model: old }), tokens)).toEqual(
    sequenceLogProbs(await load({ model: current }), tokens),
  );
  await expectSameTokens(old, chats);
});
