/** The vision models against Transformers and PEFT. test/fixtures/make_vision.py and make_families.py made the expected values. */
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it, vi } from "vitest";
import { scope } from "../../src/engine/tensor/scope.js";
import { train } from "../../src/index.js";
import { denseWeights } from "../../src/model/architecture.js";
import { Decoder } from "../../src/model/decoder.js";
import { adapterTensors } from "../../src/model/hub/adapter.js";
import { TILE_QUERIES } from "../../src/model/nn/attention/tiles.js";
import { mapAdapter } from "../../src/model/nn/lora.js";
import { fitSize } from "../../src/model/vision/qwen-vision.js";
import { assignAdvantages } from "../../src/objective/advantages.js";
import { policyLoss } from "../../src/objective/loss.js";
import { termsOf } from "../../src/objective/terms.js";
import { byTerm, microBatches, piecesOf } from "../../src/policy/micro-batches.js";
import { backwardPass, logProbsOf } from "../../src/policy/passes.js";
import { CallQueue } from "../../src/rollout/local-sampler.js";
import { stagesFor } from "../../src/rollout/stages.js";
import { paths } from "../../src/rollout/tree.js";
import { edited, expected, fixture, json, lines, scratch, storedFloats, VISION_FAMILIES } from "../support/files.js";
import { ENGINES, keptOf, largestGap, load, relativeError, stock, tensorsOf, testOwner } from "../support/models.js";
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
  expect([...gradient.keys()].sort()).toEqual(Object.keys(wanted).sort());
  for (const [name, values] of gradient) {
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

describe.each(VISION_FAMILIES)("%s", (family) => {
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
    expectGradient(family, "tower", gradient, 0.2);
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
    expect(chat.tokenizer.decode(prompt.tokens)).toMatch(/>\n*b<(\|im_end\||end_of_turn)>/);
    await expect(promptsOf(model, [{ prompt: [{ role: "user", content }], images: [] }])).rejects.toThrow(
      /line 1: the prompt has places for 1 images, and the row has 0/,
    );
  });
});

it.each([
  [[70, 70], 1e7, [56, 56]],
  [[640, 480], 1e7, [644, 476]],
  [[4000, 3000], 401408, [728, 532]],
  [[10, 20], 1e7, [56, 84]],
])("Qwen2.5-VL sees %o under %d pixels as %o", ([width, height], most, wanted) => {
  expect(Object.values(fitSize({ width, height }, 28, 56 * 56, most))).toEqual(wanted);
});

it("reads Qwen2.5-VL as Transformers 4 stored it, and an adapter under the names of that time", async () => {
  const model = fixture("qwen2_5_vl", "model");
  const {
    text_config: { rope_parameters: rope, model_type, ...text },
    vision_config: { rope_parameters, ...tower },
    ...outer
  } = json(model, "config.json");
  const { size, ...pixels } = json(model, "processor_config.json").image_processor;
  const flat = {
    ...outer,
    ...text,
    tie_word_embeddings: true,
    rope_theta: rope.rope_theta,
    rope_scaling: { type: "mrope", mrope_section: rope.mrope_section },
    vision_config: tower,
  };
  const old = edited(model, {
    "config.json": JSON.stringify(flat),
    "processor_config.json": null,
    "preprocessor_config.json": JSON.stringify({
      ...pixels,
      min_pixels: size.shortest_edge,
      max_pixels: size.longest_edge,
    }),
    "chat_template.jinja": null,
    "chat_template.json": JSON.stringify({ chat_template: readFileSync(join(model, "chat_template.jinja"), "utf8") }),
  });
  const adapter = edited(fixture("qwen2_5_vl", "tower"));
  const bytes = readFileSync(join(adapter, "adapter_model.safetensors"));
  const length = Number(bytes.readBigUInt64LE());
  const header = bytes
    .toString("utf8", 8, 8 + length)
    .replaceAll("model.language_model.", "model.")
    .replaceAll("model.model.visual", "model.visual");
  bytes.write(header.padEnd(length), 8);
  writeFileSync(join(adapter, "adapter_model.safetensors"), bytes);
  const { rows, tail } = expected("qwen2_5_vl");
  const under = async (source) =>
    tailLogProbs(await load(source), (await promptsOf(source.model, rows)).prompts, tail, 1);
  expect(await under({ model: old, adapter })).toEqual(await under({ model, adapter: fixture("qwen2_5_vl", "tower") }));
});

const DATA = process.env.GRPO_MA_TEST_DATA;

it.skipIf(!DATA)("fills Qwen2.5-VL's own chat template", async () => {
  const template = readFileSync(join(DATA, "qwen2.5-tokenizer/chat_template.qwen2_5_vl.jinja"));
  const model = edited(fixture("qwen2_5_vl", "model"), { "chat_template.jinja": template });
  const { prompts, chat } = await promptsOf(model, [{ question: "Which?", images: ["tall.png", "tiny.png"] }]);
  const image = (tokens) => `<|vision_start|>${"<|image_pad|>".repeat(tokens)}<|vision_end|>`;
  expect(chat.tokenizer.decode(prompts[0].tokens)).toBe(
    `<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n<|im_start|>user\n${image(8)}${image(6)}Which?<|im_end|>\n<|im_start|>assistant\n`,
  );
});

it.each(["detection", "trajectory", "manipulation"])(
  "tells Qwen3-VL to answer %s in thousandths of each side",
  async (task) => {
    const options = {
      model: fixture("qwen3_vl", "model"),
      task,
      thoughts: 2,
      answers: 1,
      promptsPerStep: 1,
      maxSteps: 1,
      loraR: 2,
      evalRows: 1,
    };
    const { out } = await train({
      ...options,
      out: scratch("run"),
      device: "cpu",
      sceneSize: 64,
      maxThoughtTokens: 2,
      maxAnswerTokens: 2,
    });
    expect(lines(out, "rollouts.jsonl")[0].frame).toEqual({ width: 1000, height: 1000 });
    expect(lines(out, "examples.jsonl")[0].messages.at(-1).content).toContain("1000 across and 1000 down");
  },
);

it.skipIf(ENGINES.length < 2)(
  "keeps Gemma's windows and images whole where plain attention cuts a long prompt into tiles",
  async () => {
    const model = fixture("gemma3", "model");
    const content = [
      { type: "text", text: "ab ".repeat(165) },
      { type: "image" },
      { type: "text", text: "c".repeat(90) },
    ];
    const { prompts } = await promptsOf(model, [{ prompt: [{ role: "user", content }], images: ["wide.png"] }]);
    const [{ start, count }] = prompts[0].views;
    expect([start < TILE_QUERIES, start + count > TILE_QUERIES]).toEqual([true, true]);
    const under = async ([, on]) => tailLogProbs(await load({ model }, on), prompts, expected("gemma3").tail, 1);
    expect(largestGap(await under(ENGINES[0]), await under(ENGINES[1]))).toBeLessThan(1e-5);
  },
);
