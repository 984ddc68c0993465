/** The GPU's paths on the stand-in, in fp32 against the CPU, and what a decoded token costs there. */
import { describe, expect, it, vi } from "vitest";
import { scope } from "../../../src/engine/tensor/scope.js";
import { tensor } from "../../../src/engine/tensor/tensor.js";
import { openChat } from "../../../src/model/chat/chat.js";
import { Decoder } from "../../../src/model/decoder.js";
import { openModel } from "../../../src/model/hub/model.js";
import { Head } from "../../../src/model/nn/head.js";
import { mapAdapter } from "../../../src/model/nn/lora.js";
import { termsOf } from "../../../src/objective/terms.js";
import { microBatches } from "../../../src/policy/micro-batches.js";
import { backwardPass } from "../../../src/policy/passes.js";
import { CallQueue } from "../../../src/rollout/local-sampler.js";
import { stagesFor } from "../../../src/rollout/stages.js";
import { paths } from "../../../src/rollout/tree.js";
import { silent } from "../../../src/util/events.js";
import { range } from "../../../src/util/numbers.js";
import { fixture, TEXT_FAMILIES } from "../../support/files.js";
import { cpu, GPU_ENGINES } from "../../support/gpu.js";
import { largestGap, load, relativeError } from "../../support/models.js";
import { standIn } from "../../support/stand-in.js";

const nodesOf = (trees) => trees.flatMap(paths).map((path) => path.at(-1));

async function sampled(family, engine, { thought = 12, answers = 2, lengths = [250, 9, 300], ...queue } = {}) {
  standIn.takesFloat32 = true;
  const model = await load({ model: fixture(family, "model"), adapter: fixture(family, "adapter") }, engine);
  const chat = { ...openChat(await openModel(fixture(family, "model"), undefined, silent), []), stopIds: [] };
  const stages = stagesFor(
    ["think", "answer"],
    { algorithm: "grpo-ma", tags: "guided", maxThoughtTokens: thought, maxAnswerTokens: 3 },
    2,
    answers,
  );
  const requests = lengths.map((length, i) => ({
    tokens: range(length).map((j) => (j * j) % 251),
    started: "",
    stages,
    key: [i],
  }));
  const memory = { cachedTokens: 1e5, rows: 8, prefillTokens: 200 };
  // The calls that each block made in the last pass that ran it, and the kernels that they would launch.
  const [blockCalls, blockKernels] = [[], []];
  for (const [i, block] of model.architecture.blocks.entries()) {
    const { forward } = block;
    block.forward = (...args) => {
      const [before, output] = [{ ...standIn.counts }, forward(...args)];
      blockCalls[i] = standIn.counts.calls - before.calls;
      blockKernels[i] = standIn.counts.kernels - before.kernels;
      return output;
    };
  }
  const sampling = { temperature: 1, topK: 0, topP: 1 };
  const trees = await new CallQueue({ model, chat, memory }).sample(requests, { sampling, ...queue });
  return { model, trees, blockCalls, blockKernels };
}

function gradientOf({ model, trees }) {
  return scope(() => {
    const adapter = mapAdapter(model.adapter, (matrix) => matrix.leaf());
    const policy = new Decoder(model.engine, model.architecture, model.weights, adapter);
    const [batch] = microBatches(termsOf(trees, { lossType: "grpo" }, []), { most: 1e9, enough: 1e9 });
    backwardPass(policy, batch, { temperature: 1 }, (logProbs) => logProbs.sum());
    return Object.values(adapter.layers).flatMap(({ a, b }) => [...a.grad().numbers(), ...b.grad().numbers()]);
  });
}

describe.each(TEXT_FAMILIES)("%s", (family) => {
  it("gives the CPU's samples and gradient on each path", async () => {
    const wanted = await sampled(family, cpu);
    const logProbs = ({ trees }) => nodesOf(trees).flatMap((node) => node.logprobs.filter((value) => value !== null));
    for (const [name, engine] of GPU_ENGINES) {
      const ours = await sampled(family, engine);
      expect(
        nodesOf(ours.trees).map((node) => node.tokens),
        name,
      ).toEqual(nodesOf(wanted.trees).map((node) => node.tokens));
      expect(largestGap(logProbs(ours), logProbs(wanted)), name).toBeLessThan(1e-4);
      expect(relativeError(gradientOf(ours), gradientOf(wanted)), name).toBeLessThan(1e-4);
    }
  });

  it("decodes a token with one upload, one read, and under 25 kernels and 40 calls a layer", async () => {
    /** What each further token of the thoughts adds. */
    async function costOn(engine) {
      const totals = [];
      for (const thought of [5, 15]) {
        standIn.reset();
        totals.push({ ...(await sampled(family, engine, { thought, lengths: [20] })), ...standIn.counts });
      }
      const each = (name) => (totals[1][name] - totals[0][name]) / 10;
      // The host must learn which experts were chosen, and send back each one's rows.
      const routed = totals[1].model.architecture.blocks.filter((block) => block.isDynamic).length;
      expect([each("uploads"), each("reads")]).toEqual([1 + routed, 1 + routed]);
      return {
        calls: each("calls"),
        replays: each("replays"),
        blockCalls: totals[1].blockCalls,
        blockKernels: totals[1].blockKernels,
        model: totals[1].model,
      };
    }
    const [[, plain], [, fast]] = GPU_ENGINES;
    const [onPlain, eager, recorded] = [
      await costOn(plain),
      await costOn({ ...fast, graphs: undefined }),
      await costOn(fast),
    ];
    const attending = eager.model.architecture.blocks.flatMap((block, i) =>
      !block.isDynamic && block.cacheStates.some(({ per }) => per === "token") ? [i] : [],
    );
    const isDynamic = eager.model.architecture.blocks.some((block) => block.isDynamic);
    if (process.env.SHOW_COUNTS)
      console.log(
        family,
        [onPlain, eager, recorded].map(
          ({ calls, blockCalls, blockKernels }) => `${calls}, ${blockCalls}, ${blockKernels}`,
        ),
      );
    expect(Math.max(...attending.map((i) => eager.blockCalls[i]))).toBeLessThan(40);
    expect(Math.max(...attending.map((i) => eager.blockKernels[i]))).toBeLessThan(25);
    expect([recorded.replays, recorded.calls <= 5]).toEqual([isDynamic ? 0 : 1, !isDynamic]);
  });
});

const tokensOf = ({ trees }) => nodesOf(trees).map((node) => node.tokens);

it("launches 20 kernels for a layer of Llama with LoRA", async () => {
  const { blockKernels } = await sampled("llama", { ...GPU_ENGINES[1][1], graphs: undefined }, { lengths: [20] });
  // Four products with LoRA take 8, rotation 4, the cache 1, attention 1, the gate 2, norms 2, and residuals 2.
  expect(blockKernels).toEqual([20, 20]);
});

it.each(["llama", "qwen3_5_text"])(
  "gives %s the same trees on each path when answers are pre-empted",
  async (family) => {
    const options = { lengths: [20, 21, 22, 23], thought: 3, answers: 6 };
    const wanted = tokensOf(await sampled(family, cpu, options));
    const passes = vi.spyOn(Decoder.prototype, "stage");
    // The least cache has 30 pages, for one whole tree. Each tree starts on 6, and the answers of all need 48.
    const memory = { cachedTokens: 0, rows: 99, prefillTokens: 200 };
    for (const [name, engine] of GPU_ENGINES) {
      passes.mockClear();
      expect(tokensOf(await sampled(family, engine, { ...options, memory })), name).toEqual(wanted);
      const batches = passes.mock.calls.map(([, , { sampling }]) => sampling);
      const [first, ...later] = batches.slice(batches.findIndex(({ decoding }) => decoding));
      expect([first.drawing.flat().length, later.some(({ decoding }) => !decoding)], name).toEqual([8, true]);
    }
  },
);

it("gives the same samples and gradient in fp32 from weights that stay in bf16 for lack of room", async () => {
  const [[, plain], options] = [GPU_ENGINES[0], { lengths: [20], thought: 3 }];
  const [ours, wanted] = [
    await sampled("qwen2", { ...plain, memoryBudget: 1e4 }, options),
    await sampled("qwen2", plain, options),
  ];
  const typesOf = ({ model }) => [
    ...new Set(Object.values(model.weights).flatMap(({ matrix }) => matrix?.dtype ?? [])),
  ];
  expect([typesOf(ours), typesOf(wanted)]).toEqual([["bfloat16"], ["float32"]]);
  expect(tokensOf(ours)).toEqual(tokensOf(wanted));
  expect(relativeError(gradientOf(ours), gradientOf(wanted))).toBeLessThan(1e-6);
});

it("gives each head its own keys under a mask, where a last block would have one query", async () => {
  // The second piece of the prompt has 65 queries, and a mask since it sees the first piece.
  const long = { lengths: [265], thought: 2 };
  const [ours, wanted] = [await sampled("llama", GPU_ENGINES[0][1], long), await sampled("llama", cpu, long)];
  expect(tokensOf(ours)).toEqual(tokensOf(wanted));
});

it("holds one page for each answer where flash attention has no page table", async () => {
  const pages = [];
  standIn.fault = (name, [shape]) => void (name === "zeros" && shape.length === 4 && pages.push(shape[1] / 256));
  await sampled("llama", GPU_ENGINES[2][1], { lengths: [20, 21] });
  // Two trees of four answers, and the scratch page.
  expect(pages).toEqual([9]);
});

describe("recording graphs", () => {
  const short = { lengths: [20], thought: 4 };
  async function sampledWith(inRecording) {
    const [engine, messages] = [{ ...GPU_ENGINES[1][1] }, []];
    standIn.fault = (name, args, isRecording) => void (isRecording && name === "silu" && inRecording(args));
    const ours = await sampled("llama", engine, { ...short, notify: ({ message }) => messages.push(String(message)) });
    expect(tokensOf(ours)).toEqual(tokensOf(await sampled("llama", cpu, short)));
    return { messages, keepsGraphs: Boolean(engine.graphs) };
  }

  it("names the call that broke a capture, and then goes on without graphs", async () => {
    const messages = [expect.stringContaining("not permitted when stream is capturing")];
    expect(await sampledWith(([x]) => x.numbers())).toEqual({ messages, keepsGraphs: false });
  });

  it("is tried again by the next batch if memory ran out", async () => {
    const runOut = () => {
      throw new Error("CUDA out of memory");
    };
    expect(await sampledWith(runOut)).toEqual({ messages: [expect.stringContaining("of memory")], keepsGraphs: true });
  });

  it("starts again in a sampler whose workspace went with the graphs of another", async () => {
    const [engine, longer] = [GPU_ENGINES[1][1], { ...short, thought: 30 }];
    const [ours] = await Promise.all([sampled("llama", engine, longer), sampled("llama", engine, short)]);
    expect(standIn.counts.captures).toBe(3);
    expect(tokensOf(ours)).toEqual(tokensOf(await sampled("llama", cpu, longer)));
  });
});

it("keeps logits in fp32 under bf16 arithmetic", () => {
  for (const [, engine] of GPU_ENGINES) {
    const logProbs = scope(() => {
      const matrix = (values, rows) => tensor(values, "bfloat16", engine.device).reshape(rows, 2);
      // The logits are 32 and 32.0625, which bf16 cannot tell apart.
      return new Head({ ...engine, dtype: "bfloat16" }, matrix([32, 0, 32, 0.0625], 2), 1)
        .distribution(matrix([1, 1], 1))
        .numbers();
    });
    expect(logProbs[1] - logProbs[0]).toBeCloseTo(0.0625, 5);
  }
});

it.each([
  ["frozen", 1030, 2],
  ["trained", 1000, 1],
  ["trained", 1030, 4],
])("gives a %s head's gradient for %i tokens from %i products of logits", (kind, count, products) => {
  const names = [];
  standIn.fault = (name, [, weight]) =>
    void (/^(mm.dtype|linear)$/.test(name) && weight.count === 400 && names.push(name));
  const [ours, wanted] = [GPU_ENGINES[1][1], { ...cpu, kernels: false }].map((engine) =>
    scope(() => {
      const waves = (rows, columns) =>
        tensor(
          range(rows * columns).map((i) => Math.sin(i * i + rows)),
          "float32",
          engine.device,
        ).reshape(rows, columns);
      const trained = kind === "trained" ? [waves(50, 8), waves(2, 8), waves(50, 2)].map((each) => each.leaf()) : [];
      const [weight = waves(50, 8), a, b] = trained;
      const head = new Head(engine, weight, 0.7, a && { a, b, scale: 0.5 }, 3);
      const [hidden, tokens] = [
        waves(count, 8),
        tensor(
          range(count).map((i) => i % 50),
          "int64",
          engine.device,
        ),
      ];
      const loss = (logProbs) => logProbs.mul(logProbs).sum();
      const input = hidden.leaf();
      // On the CPU, autograd takes all the logits at once.
      if (engine.device === "cpu") loss(head.chosen(input, tokens)).backward();
      const gradient = engine.device === "cpu" ? input.grad() : head.backward(hidden, tokens, loss);
      return [gradient, ...trained.map((each) => each.grad())].map((each) => each.numbers());
    }),
  );
  for (const [i, values] of wanted.entries()) expect(relativeError(ours[i], values)).toBeLessThan(1e-5);
  expect(names).toEqual(Array(products).fill("mm.dtype"));
});

it("the stand-in refuses mixed devices, and what flash attention would", async () => {
  expect(() => scope(() => tensor([1], "float32", "cpu").add(tensor([1], "float32", "cuda:0")))).toThrow("same device");
  const { model, trees } = await sampled("llama", GPU_ENGINES[1][1]);
  standIn.takesFloat32 = false;
  expect(() => gradientOf({ model, trees })).toThrow("only fp16 and bf16");
});
