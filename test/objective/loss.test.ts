/** The objectives beyond the default, and the paper's baselines. */
import { describe, expect, it } from "vitest";
import { z } from "zod";
import { vllmTraining } from "../../src/config/settings/machine-settings.js";
import { scope } from "../../src/engine/tensor/scope.js";
import { tensor } from "../../src/engine/tensor/tensor.js";
import { Decoder } from "../../src/model/decoder.js";
import { adapterTensors } from "../../src/model/hub/adapter.js";
import { mapAdapter } from "../../src/model/nn/lora.js";
import { assignAdvantages, penaliseLength } from "../../src/objective/advantages.js";
import { policyLoss } from "../../src/objective/loss.js";
import { mismatchMetrics, mismatchTally } from "../../src/objective/mismatch.js";
import { termsOf } from "../../src/objective/terms.js";
import { microBatches } from "../../src/policy/micro-batches.js";
import { backwardPass } from "../../src/policy/passes.js";
import { range, sum } from "../../src/util/numbers.js";
import { fixture, json, storedFloats } from "../support/files.js";
import { device, engine, load, relativeError } from "../support/models.js";

const BASE = { beta: 0.3, epsilon: 0.2, epsilonHigh: 0.28, scaleRewards: "group" };
const VLLM = { useVllm: true, vllmImportanceSamplingCorrection: true };
const bounded = (vllmImportanceSamplingMode) => ({
  ...VLLM,
  lossType: "dapo",
  vllmImportanceSamplingMode,
  vllmImportanceSamplingClipMin: 0.7,
  vllmImportanceSamplingClipMax: 1.3,
});
const MODES = ["token_truncate", "token_mask", "sequence_truncate", "sequence_mask"];
const CASES = {
  vllm_default: { ...z.object(vllmTraining).parse({}), useVllm: true, lossType: "grpo" },
  ...Object.fromEntries(MODES.map((mode) => [`vllm_${mode}`, bounded(mode)])),
  grpo: { lossType: "grpo" },
  dapo: { lossType: "dapo" },
  dr_grpo: { lossType: "dr_grpo" },
  cispo: { lossType: "cispo", cispoCap: 1.3 },
  gspo: { lossType: "grpo", importanceSamplingLevel: "sequence" },
  corrected_kl: { lossType: "dapo", importanceSamplingLevel: "sequence", useBiasCorrectionKl: true },
};

it.each(
  Object.keys(CASES).flatMap((name) => [
    [name, 1e9],
    [name, 20],
  ]),
)("%s has TRL's loss and gradient, in micro-batches of %d", async (name, most) => {
  const folder = CASES[name].useVllm ? "trl-vllm" : "trl";
  const [{ trees, losses, limit, metrics }, settings] = [
    json(fixture(folder, "expected.json")),
    { ...BASE, ...CASES[name] },
  ];
  for (const tree of trees) assignAdvantages(tree, settings);
  const terms = termsOf(trees, settings, [limit]);
  const nodes = trees.flatMap((tree) => tree.children);
  for (const [i, term] of terms.flat().entries())
    Object.assign(term, {
      old: nodes[i].logprobs,
      reference: nodes[i].reference,
      sampled: term.sampled && nodes[i].sampled,
    });
  if (settings.useVllm) {
    const ours = mismatchMetrics(
      terms.flat().map((term) => mismatchTally(term, settings)),
      settings,
    );
    expect(ours).toEqual(
      Object.fromEntries(Object.entries(metrics[name]).map(([key, value]) => [key, expect.closeTo(value, 4)])),
    );
    expect(ours["sampling/frac_modified_importance_sampling_ratio"]).toBeGreaterThan(0);
  }
  const start = await load({ model: fixture("qwen2/model"), adapter: fixture("qwen2/adapter") });
  scope(() => {
    const adapter = mapAdapter(start.adapter, (matrix) => matrix.leaf());
    let [total, clips] = [0, 0];
    for (const batch of microBatches(terms, { most, enough: most })) {
      backwardPass(
        new Decoder(engine, start.architecture, start.weights, adapter),
        batch,
        { temperature: 0.7 },
        (logProbs, part) => {
          const { loss, clipped } = policyLoss(logProbs, part.terms, settings);
          [total, clips] = [total + loss.item(), clips + clipped.sum().item()];
          return loss;
        },
      );
    }
    expect(clips).toBeGreaterThan(0);
    expect(total).toBeCloseTo(losses[name], 4);
    const wanted = storedFloats(fixture(folder, `${name}.safetensors`));
    for (const [key, leaf] of adapterTensors(adapter))
      expect(relativeError(leaf.grad().numbers(), wanted[key]), key).toBeLessThan(1e-4);
  });
});

const node = (length, rest = {}) => ({
  tokens: range(length),
  logprobs: Array(length).fill(-1),
  advantage: 0,
  finish: "eos",
  ...rest,
});

it("dapo gives 0.5 for lengths 1 and 3 with advantages +1 and −1, in one micro-batch or two", () => {
  const settings = { ...BASE, beta: 0, lossType: "dapo" };
  const [terms] = termsOf(
    [{ tokens: [9], children: [node(1, { advantage: 1 }), node(3, { advantage: -1 })] }],
    settings,
    [8],
  );
  const lossOf = (some) =>
    scope(() =>
      policyLoss(
        tensor(
          some.flatMap((term) => term.positions),
          "float32",
          device,
        ),
        some,
        settings,
      ).loss.item(),
    );
  expect([lossOf(terms), lossOf([terms[0]]) + lossOf([terms[1]])]).toEqual([0.5, 0.5]);
});

it("takes the ratio of a stale tree from the sampler, also beside a fresh tree in one micro-batch", () => {
  const trees = [7, 6].map((policyVersion) => ({ tokens: [9], policyVersion, children: [node(1, { advantage: 1 })] }));
  for (const order of [trees, trees.toReversed()]) {
    const settings = { ...BASE, beta: 0, lossType: "grpo" };
    const terms = termsOf(order, settings, [8], 7).flat();
    const loss = scope(() => policyLoss(tensor([-0.9, -0.9], "float32", device), terms, settings).loss.item());
    // The sampler gave −1, so the stale tree has r = exp(0.1), and the fresh one has r = 1.
    expect(loss).toBeCloseTo(-(Math.exp(0.1) + 1) / 2, 6);
  }
});

it("gives stale tokens, in the mean, the KL term and the gradient that fresh ones have", () => {
  const [earlier, present, reference] = [
    [0.7, 0.2, 0.1],
    [0.05, 0.35, 0.6],
    [0.5, 0.3, 0.2],
  ];
  const settings = { ...BASE, beta: 1, lossType: "grpo" };
  const terms = earlier.map((p, i) => {
    const tree = { tokens: [9], policyVersion: 6, children: [node(1, { logprobs: [Math.log(p)] })] };
    return { ...termsOf([tree], settings, [8], 7)[0][0], weight: p, reference: [Math.log(reference[i])] };
  });
  scope(() => {
    const logProbs = tensor(present.map(Math.log), "float32", device).leaf();
    const { loss } = policyLoss(logProbs, terms, settings);
    expect(loss.item()).toBeCloseTo(sum(present.map((p, i) => p * Math.log(p / reference[i]))), 5);
    loss.backward();
    expect(
      relativeError(
        logProbs.grad().numbers(),
        present.map((p, i) => p - reference[i]),
      ),
    ).toBeLessThan(1e-5);
  });
});

describe("with thoughts and answers", () => {
  const tree = () => ({
    tokens: [9],
    children: [
      node(2, { finish: "tag", children: [node(1, { reward: 1 }), node(3, { reward: 1 })] }),
      node(6, { finish: "length", children: [node(2, { reward: null }), node(4, { finish: "length", reward: 1 })] }),
    ],
  });

  it.each([
    [{ lossType: "grpo" }, [4, 4, 12, 12, 8, 16]],
    [{ lossType: "dapo" }, [8, 10, 10, 8, 10, 10]],
    [{ lossType: "cispo" }, [8, 10, 10, 8, 10, 10]],
    [{ lossType: "dr_grpo" }, [12, 16, 16, 12, 16, 16]],
    [{ lossType: "dapo", maskTruncatedCompletions: true }, [2, 6, 6, 6]],
    [{ lossType: "grpo", maskTruncatedCompletions: true }, [4, 4, 12, 8]],
  ])("%j divides each level on its own", (settings, divisors) => {
    expect(termsOf([tree()], settings, [6, 4])[0].map((term) => 1 / term.weight)).toEqual(divisors);
  });

  it("the length penalty falls to −1 at the limit, and leaves an abstention alone", () => {
    const penalised = tree();
    penaliseLength(penalised, 10, 4);
    const answers = penalised.children.flatMap((thought) => thought.children);
    expect(answers.map(({ reward, rewards }) => [reward, rewards.length_penalty])).toEqual([
      [1, 0],
      [1, 0],
      [null, -0.5],
      [0, -1],
    ]);
  });
});
