/** The cases of a vision family against Transformers and PEFT. test/fixtures/make_vision.py and make_families.py made the expected values. */
import { existsSync } from "node:fs";
import { describe, expect, it, vi } from "vitest";
import { scope } from "../../src/engine/tensor/scope.js";
import { denseWeights } from "../../src/model/architecture.js";
import { Decoder } from "../../src/model/decoder.js";
import { adapterTensors } from "../../src/model/hub/adapter.js";
import { mapAdapter } from "../../src/model/nn/lora.js";
import { assignAdvantages } from "../../src/objective/advantages.js";
import { policyLoss } from "../../src/objective/loss.js";
import { termsOf } from "../../src/objective/terms.js";
import { byTerm, microBatches, piecesOf } from "../../src/policy/micro-batches.js";
import { backwardPass, logProbsOf } from "../../src/policy/passes.js";
import { CallQueue } from "../../src/rollout/local-sampler.js";
import { stagesFor } from "../../src/rollout/stages.js";
import { paths } from "../../src/rollout/tree.js";
import { expected, fixture, storedFloats } from "../support/files.js";
import {
  BUFFER,
  ENGINES,
  keptOf,
  largestGap,
  load,
  relativeError,
  stock,
  tensorsOf,
  testOwner,
} from "../support/models.js";
import { imageFeatures, promptsOf, tailLogProbs, WHOLE } from "../support/vision.js";

async function treeGradient(family, { policy, reference, trained }, { most = 1e9, recompute = false, tower }) {
  const { rows, trees, settings } = expected(family);
  const { prompts } = await promptsOf(fixture(family, "model"), rows);
  for (const tree of trees) assignAdvantages(tree, { scaleRewards: "group", scaleThoughts: "group" });
  const terms = termsOf(trees, { lossType: "grpo" }, [99, 99]).map((own, i) =>
    own.map((term) => ({ ...term, views: prompts[i].views })),
  );
  const [images, { temperature }] = [imageFeatures(tower ? policy : undefined), settings];
  let loss = 0;
  for (const batch of microBatches(terms, { most, enough: most })) {
    const frozen = {
      features: await images.compute(
        reference,
        piecesOf([batch]).flatMap(({ views }) => views),
      ),
    };
    for (const [term, values] of byTerm(batch, logProbsOf(reference, batch, temperature, frozen)))
      term.reference = values;
    backwardPass(
      policy,
      batch,
      {
        temperature,
        recompute,
        features: await images.compute(
          policy,
          piecesOf([batch]).flatMap(({ views }) => views),
        ),
      },
      (logProbs, { terms }) => {
        const part = policyLoss(logProbs, terms, settings).loss;
        loss += part.item();
        return part;
      },
    );
  }
  await images.backward(new Set(prompts.flatMap(({ views }) => views.map(({ key }) => key))), () => recompute);
  return { loss, gradient: new Map([...trained].map(([name, leaf]) => [name, scope(() => leaf.grad().numbers())])) };
}

function expectGradient(family, kind, gradient, tolerance = 1e-4) {
  const wanted = storedFloats(fixture(family, `gradient-${kind}.safetensors`));
  const trained = [...gradient].filter(([name]) => !BUFFER.test(name));
  expect(trained.map(([name]) => name).sort()).toEqual(Object.keys(wanted).sort());
  for (const [name, values] of trained) {
    // Softmax cannot see a bias on keys that are not turned, so that gradient is rounding alone.
    if (/vision_(model|tower).*k_proj.bias/.test(name)) expect(largestGap(values, wanted[name])).toBeLessThan(1e-6);
    else expect(relativeError(keptOf(values, wanted[name]), wanted[name]), name).toBeLessThan(tolerance);
  }
}

async function adapted(family, kind, on) {
  const start = await load({ model: fixture(family, "model"), adapter: fixture(family, kind) }, on);
  const adapter = testOwner().keep(() => mapAdapter(start.adapter, (matrix) => matrix.leaf()));
  const view = (layers) => new Decoder(on, start.architecture, start.weights, layers);
  return { policy: view(adapter), reference: view(), trained: adapterTensors(adapter) };
}

export function visionParity(family) {
  const model = fixture(family, "model");
  const { rows, trees, tail, base, settings } = expected(family);

  it("gives the processor's token ids", async () => {
    const { prompts } = await promptsOf(model, rows);
    expect(prompts.map(({ tokens }) => tokens)).toEqual(trees.map(({ tokens }) => tokens));
  });

  describe.each(ENGINES)("on %s", (_, on) => {
    it("gives each row of a mixed batch, in any order, the log-probabilities that it has alone", async () => {
      const [{ prompts }, policy] = [await promptsOf(model, rows), await load({ model }, on)];
      for (const order of [[0, 1, 2, 3], [3, 2, 0, 1], [2]]) {
        const found = await tailLogProbs(
          policy,
          order.map((i) => prompts[i]),
          tail,
          settings.temperature,
        );
        expect(
          largestGap(
            found,
            order.flatMap((i) => base[i]),
          ),
        ).toBeLessThan(1e-4);
      }
    });

    it.each([
      ...(existsSync(fixture(family, "text"))
        ? [
            ["text", {}],
            ["text", { most: 120, recompute: true }],
            ["tower", { tower: true }],
          ]
        : []),
      ["tower", { tower: true, most: 120, recompute: true }],
    ])("gives the flat gradient of LoRA on the %s, with %o", async (kind, options) => {
      const { loss, gradient } = await treeGradient(family, await adapted(family, kind, on), options);
      expect(loss).toBeCloseTo(expected(family)[kind], 4);
      expectGradient(family, kind, gradient);
    });

    it("gives the flat gradient of every weight", async () => {
      const reference = await load({ model }, on);
      const leaves = testOwner().keep(() =>
        Object.entries(tensorsOf(reference)).map(([name, weight]) => [name, weight.to("float32").leaf()]),
      );
      const policy = new Decoder(on, reference.architecture, denseWeights(reference.architecture, leaves));
      const { gradient } = await treeGradient(
        family,
        { policy, reference, trained: leaves },
        { tower: true, most: 150 },
      );
      expectGradient(family, "full", gradient);
    });

    it("samples with the trainer's log-probabilities, never an image's slot, and runs the tower once", async () => {
      const [{ prompts, chat }, policy] = [await promptsOf(model, rows), await load({ model }, on)];
      const limits = { algorithm: "grpo-ma", tags: "guided", maxThoughtTokens: 20, maxAnswerTokens: 6 };
      const stages = stagesFor(["think", "answer"], limits, 3, 2);
      const [images, tower] = [imageFeatures(), vi.spyOn(policy.architecture.vision, "tower")];
      const sampler = {
        model: policy,
        chat,
        memory: { cachedTokens: 1e5, rows: 99, prefillTokens: 30 },
        temperature: 1,
        topK: 0,
        topP: 1,
      };
      const grown = await new CallQueue(sampler).sample(
        prompts.map((prompt, i) => ({ ...prompt, stages, key: [i] })),
        { sampling: sampler, images },
      );
      const terms = termsOf(grown, { lossType: "grpo" }, [20, 6]).map((own, i) =>
        own.map((term) => ({ ...term, views: prompts[i].views })),
      );
      const [batch] = microBatches(terms, WHOLE);
      const trainers = logProbsOf(policy, batch, 1, {
        features: await images.compute(
          policy,
          piecesOf([batch]).flatMap(({ views }) => views),
        ),
      });
      const samplers = grown.flatMap(paths).flatMap((path) => path.at(-1).logprobs.filter((value) => value !== null));
      expect(largestGap(samplers, trainers)).toBeLessThan(1e-4);
      expect(chat.bannedIds).toContain(policy.architecture.vision.slotId);
      expect(tower.mock.calls.flatMap(([, views]) => views)).toHaveLength(prompts.flatMap(({ views }) => views).length);
    });
  });

  it("stays near the fp32 gradient in bf16 arithmetic", async () => {
    const { gradient } = await treeGradient(family, await adapted(family, "tower", { ...stock, dtype: "bfloat16" }), {
      tower: true,
    });
    if (family !== "qwen3_5_moe") return expectGradient(family, "tower", gradient, 0.2);
    // Rounding sends a few tokens to other experts, which moves the worst small matrix by more than the whole.
    const wanted = Object.entries(storedFloats(fixture(family, "gradient-tower.safetensors")));
    const ours = wanted.flatMap(([name, values]) => keptOf(gradient.get(name), values));
    expect(
      relativeError(
        ours,
        wanted.flatMap(([, values]) => values),
      ),
    ).toBeLessThan(0.15);
  });

  it("shares nothing past the start of two images of one size", async () => {
    const twins = ["grey.jpg", "palette.png", "grey.jpg"].map((name) => ({ question: "hello", images: [name] }));
    const { prompts } = await promptsOf(model, twins);
    const [
      {
        pieces: [layout],
      },
    ] = microBatches(
      prompts.map(({ tokens, views }) => [{ tokens, views, positions: [tokens.length - 1] }]),
      WHOLE,
    );
    expect(prompts[0].tokens).toEqual(prompts[1].tokens);
    expect(layout.tokens).toHaveLength(2 * (prompts[0].tokens.length - 1) - prompts[0].views[0].start);
  });

  it("keeps a slot's name in a row as text, and puts images where a conversation places them", async () => {
    const content = [
      { type: "text", text: "<|image_pad|><image><start_of_image> a" },
      { type: "image", text: null },
      { type: "text", text: "b" },
    ];
    const {
      prompts: [prompt],
      chat,
    } = await promptsOf(model, [{ prompt: [{ role: "user", content }], images: ["tiny.png"] }]);
    expect(chat.tokenizer.decode(prompt.tokens.slice(0, prompt.views[0].start))).toMatch(
      /user\n<\|image_pad\|><image><start_of_image> a\n*</,
    );
    expect(chat.tokenizer.decode(prompt.tokens)).toMatch(/>\n*b<(\|im_end\||end_of_turn|turn\|)>/);
    await expect(promptsOf(model, [{ prompt: [{ role: "user", content }], images: [] }])).rejects.toThrow(
      /line 1: the prompt has places for 1 images, and the row has 0/,
    );
  });
}
