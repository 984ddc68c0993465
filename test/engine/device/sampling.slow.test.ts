import { expect, it, onTestFinished } from "vitest";
import { generate, serve, train } from "../../../src/index.js";
import { range } from "../../../src/util/numbers.js";
import { fixture } from "../../support/files.js";
import { device } from "../../support/models.js";
import { collector, familyRun, gapsOf, smallRun } from "../../support/runs.js";
import { expectNoPathGaveWay, IN_BF16, IN_FP32, onDevice } from "./runs.js";

onDevice(`the sampler on ${device}`, () => {
  // Eight thoughts fork into 48 answers, so the batch passes from one bucket of rows into others.
  it.each(["qwen2", "gemma3_text", "qwen3_5_text", "lfm2"])(
    "samples from %s in bf16 what it trains on, in batches of several sizes",
    async (family) => {
      const trees = { thoughts: 4, answers: 6, tags: "guided", maxThoughtTokens: 260, maxAnswerTokens: 24 };
      const hooks = collector();
      const gaps = gapsOf(await train(familyRun(family, { ...trees, ...IN_BF16, loraR: 2 }), hooks));
      expect(gaps).toHaveLength(2);
      expect(Math.max(...gaps)).toBeLessThan(0.05);
      expectNoPathGaveWay(hooks);
    },
  );

  it.each([
    { topK: 5 },
    { topP: 0.8, temperature: 0.7 },
    { siblingSampling: "stratified" },
    { stepsPerGeneration: 2, numIterations: 2, maxSteps: 5 },
    { usePeft: false, learningRate: 1e-3, maxSteps: 4 },
  ])("stays with the trainer under %j", async (changes) => {
    const hooks = collector();
    const gaps = gapsOf(await train(smallRun({ ...IN_BF16, ...changes }), hooks));
    expect(gaps[0]).toBeLessThan(0.05);
    expectNoPathGaveWay(hooks);
  });

  it("serves requests that come together, each with its own settings, as it serves them alone", async () => {
    const model = fixture("qwen2", "model");
    const asked = range(20).map((i) => ({ prompt: "he llo ".repeat(1 + i), temperature: 0.5 + (i % 3) / 2, seed: i }));
    async function replies(machine) {
      const hooks = collector();
      const { baseURL, close } = await serve({ model, ...machine, port: 0 }, hooks);
      onTestFinished(close);
      const all = await Promise.all(
        asked.map(async ({ prompt, ...sampling }) => {
          const body = { model: "any", messages: [{ role: "user", content: prompt }], max_tokens: 1, ...sampling };
          const headers = { "content-type": "application/json" };
          const post = (more) =>
            fetch(`${baseURL}/chat/completions`, {
              method: "POST",
              headers,
              body: JSON.stringify({ ...body, ...more }),
            });
          // The long reply keeps a batch running, which later requests then join.
          expect((await post({ max_tokens: 40 })).status).toBe(200);
          return (await (await post({ logprobs: true, top_logprobs: 1 })).json()).choices[0].logprobs.content;
        }),
      );
      expectNoPathGaveWay(hooks);
      return all.flat().map(({ top_logprobs: [best] }) => best.logprob);
    }
    const wanted = await replies({ device: "cpu" });
    expect(wanted.length).toBeGreaterThan(15);
    expect(await replies(IN_FP32)).toEqual(wanted.map((value) => expect.closeTo(value, 3)));
    expect(await replies(IN_BF16)).toEqual(wanted.map((value) => expect.closeTo(value, 0)));
  });

  it("generates the CPU's samples in fp32", async () => {
    const options = { model: fixture("qwen2", "model"), prompt: "hello", samples: 4, maxThoughtTokens: 20 };
    const texts = async (machine) =>
      (await generate({ ...options, maxAnswerTokens: 4, ...machine })).map(({ completion }) => completion);
    expect(await texts(IN_FP32)).toEqual(await texts({ device: "cpu" }));
  });
});
