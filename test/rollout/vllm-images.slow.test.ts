/** Prompts with images, against the loopback mock. `npm run check:vllm` sends some to a real server. */
import { expect, it } from "vitest";
import { evaluate, train } from "../../src/index.js";
import { dataFile, fixture, lines } from "../support/files.js";
import { letters, smallRun } from "../support/runs.js";
import { mockVllm } from "../support/vllm-mock.js";

const rows = () =>
  dataFile([
    { question: "Is <image> like <image>?", images: [fixture("images/wide.png"), fixture("images/palette.png")] },
  ]);

async function served(family, flags, changes) {
  const model = fixture(family, "model");
  const mock = await mockVllm({ model, logprobs: "raw", ...flags });
  const shape = { thoughts: 2, answers: 1, maxThoughtTokens: 3, maxAnswerTokens: 2, promptsPerStep: 1, maxSteps: 1 };
  return { mock, options: smallRun({ ...mock.options, model, data: rows(), loraR: 2, ...shape, ...changes }) };
}

it.each(["qwen2_5_vl", "idefics3", "gemma3", "gemma4"])(
  "has the server see %s's images as the trainer does",
  async (family) => {
    const { mock, options } = await served(family);
    const { out } = await train(options);
    expect(lines(out, "metrics.jsonl")[0]["sampling/sampling_logp_difference/max"]).toBeLessThan(1e-3);
    const [{ token_ids, content_parts }] = mock.sentTo("generate");
    expect([token_ids.length < lines(out, "rollouts.jsonl")[0].tree.tokens.length, content_parts.length]).toEqual([
      true,
      2,
    ]);
  },
);

it("needs no flag on the server for a lower limit on Qwen's pixels, and evaluates as the local sampler does", async () => {
  const { mock, options } = await served("qwen2_5_vl");
  const given = { model: options.model, data: options.data, task: letters, maxPixels: 12 * 28 * 28, withSamples: true };
  const limits = { maxThoughtTokens: 3, maxAnswerTokens: 2 };
  expect(await evaluate({ ...given, ...limits, ...mock.options })).toEqual(await evaluate({ ...given, ...limits }));
});

it.each([
  ["idefics3", {}, { maxPixels: 32 * 32 }, /other tokens.*--mm-processor-kwargs '{"size":{"longest_edge":32}}'/s],
  ["qwen2_5_vl", { enableScaleOut: false }, {}, /takes no images.*vllm serve .* --enable-scale-out/s],
  ["qwen2_5_vl", { sharpness: 2 }, {}, /another model/],
])("stops before it trains %s on a server with %j and %j", async (family, flags, changes, message) => {
  await expect(train((await served(family, flags, changes)).options)).rejects.toThrow(message);
});
