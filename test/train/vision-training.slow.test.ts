import { readdirSync } from "node:fs";
import { join } from "node:path";
import sharp from "sharp";
import { describe, expect, it, vi } from "vitest";
import { bridge } from "../../src/engine/tensor/bridge.js";
import { scope } from "../../src/engine/tensor/scope.js";
import { fromBytes } from "../../src/engine/tensor/tensor.js";
import { MARK_COLOURS } from "../../src/images/marks.js";
import { evaluate, generate, sft, train } from "../../src/index.js";
import { FeatureStore, ImageFeatures } from "../../src/model/vision/image-features.js";
import { dataFile, expected, fixture, lines, scratch, storedFloats } from "../support/files.js";
import { largestGap } from "../support/models.js";
import { contentOf, letters, smallRun } from "../support/runs.js";

const model = fixture("qwen2_5_vl", "model");
const mixedRows = () =>
  dataFile(
    expected("qwen2_5_vl").rows.map((row) => ({ ...row, images: row.images.map((name) => fixture("images", name)) })),
  );
const visionRun = (changes) => smallRun({ model, data: mixedRows(), promptsPerStep: 4, loraR: 2, ...changes });

describe.each([
  ["qwen2_5_vl", [224, 140]],
  ["idefics3", [1000, 1000]],
])("%s's frame", (family, [width, height]) => {
  it("is what the model reads and writes, and the task sees the image's pixels alone", async () => {
    const data = dataFile([{ image: fixture("images", "large.png"), question: "Find it.", answer: [0, 0, 401, 263] }]);
    const shared = {
      task: "detection",
      data,
      device: "cpu",
      think: false,
      maxAnswerTokens: 40,
      maxPixels: 50 * 28 * 28,
    };
    const { checkpoint } = await sft({
      ...shared,
      model: fixture(family, "model"),
      out: scratch("warm"),
      usePeft: false,
      learningRate: 0.01,
      maxSteps: 80,
    });
    const { out } = await train({ ...shared, model: checkpoint, out: scratch("run"), maxSteps: 1, topK: 1, loraR: 2 });
    const [{ tree, messages, truth, marks }] = lines(out, "examples.jsonl");
    const frame = lines(out, "rollouts.jsonl")[0].frame;
    expect(frame).toEqual({ width, height });
    expect(messages.at(-1).content).toContain(`${frame.width} across and ${frame.height} down`);
    expect(tree.children[0]).toMatchObject({
      text: `<answer>[0, 0, ${frame.width}, ${frame.height}]</answer>`,
      reward: 2,
    });
    expect(marks[0][0].points).toEqual(truth[0].points);
    expect(await generate({ model: checkpoint, data, temperature: 0 })).toEqual([
      { row: 0, key: expect.any(Number), completion: "<answer>[0, 0, 401, 263]</answer>" },
    ]);

    const pictures = scratch("pictures");
    expect((await evaluate({ model: checkpoint, data, pictures })).metrics.accuracy).toBe(1);
    expect(readdirSync(pictures)).toEqual(["row-0.png"]);
    expect(
      (await sharp(join(pictures, "row-0.png")).removeAlpha().raw().toBuffer()).includes(
        Buffer.from(MARK_COLOURS.answer),
      ),
    ).toBe(true);
    await expect(evaluate({ model: checkpoint, data, pictures })).rejects.toThrow("already exists");
  });
});

describe("the tower", () => {
  const changed = (before, after) => Object.keys(after).filter((name) => largestGap(before[name], after[name]) > 0);

  it("reads each image once a run while it is frozen, and leaves no tensor behind", async () => {
    const decoded = vi.spyOn(ImageFeatures.prototype, "picturesOf");
    const live = bridge().liveTensors();
    const evalData = dataFile([{ question: "held out", image: fixture("images", "large.png") }]);
    const options = { maxSteps: 3, evalData, evalSteps: 1 };
    const kept = await train(visionRun(options));
    const { checkpoint } = kept;
    const keys = () => decoded.mock.calls.flatMap(([views]) => views.map(({ key }) => key));
    const distinct = [...new Set(keys())];
    expect(keys()).toEqual(distinct);

    decoded.mockClear();
    const full = vi.spyOn(FeatureStore.prototype, "offer").mockImplementation(() => {});
    const again = await train(visionRun(options));
    expect(keys()).toHaveLength(3 * 4 + 4);
    expect(distinct.length).toBeLessThanOrEqual(4 + 1);
    expect(storedFloats(join(again.checkpoint, "adapter_model.safetensors"))).toEqual(
      storedFloats(join(checkpoint, "adapter_model.safetensors")),
    );
    full.mockRestore();
    decoded.mockRestore();
    expect(bridge().liveTensors()).toBe(live);
    expect(Object.keys(storedFloats(join(checkpoint, "adapter_model.safetensors"))).join()).not.toContain("visual");
  });

  it("keeps the first features that fit the budget", () => {
    using store = new FeatureStore(40);
    scope(() => {
      for (const count of [6, 5, 4]) store.offer(`${count}`, fromBytes(new Float32Array(count), [count], "float32"));
    });
    expect(["6", "5", "4"].map((key) => store.get(key)?.count)).toEqual([6, undefined, 4]);
  });

  it.each([
    [true, "adapter_model", { adapter: fixture("qwen2_5_vl", "tower") }],
    [false, "adapter_model", { adapter: fixture("qwen2_5_vl", "tower") }],
    [true, "model", { usePeft: false }],
    [false, "model", { usePeft: false }],
  ])(
    "changes only if it is trained (%s, %s), and resumes exactly in a reused rollout",
    async (trainVisionTower, name, changes) => {
      const options = visionRun({ ...changes, trainVisionTower, numIterations: 2, maxSteps: 3, resume: true });
      const whole = await train({ ...options, out: scratch("whole") });
      const first = await train({ ...options, maxSteps: 1 });
      expect(contentOf(await train(options))).toEqual(contentOf(whole));
      const [before, after] = [first, whole].map(({ checkpoint }) =>
        storedFloats(join(checkpoint, `${name}.safetensors`)),
      );
      expect(changed(before, after)).toEqual(
        Object.keys(after).filter((key) => trainVisionTower || !key.includes("visual")),
      );
    },
  );

  it("cannot be trained from an adapter that leaves it out", async () => {
    const options = visionRun({ adapter: fixture("qwen2_5_vl", "text"), trainVisionTower: true });
    await expect(train(options)).rejects.toThrow("would train nothing in the tower");
  });
});

it("answers one message about an image as it answers that row", async () => {
  const limits = { model, temperature: 0, maxThoughtTokens: 8, maxAnswerTokens: 8 };
  const about = (name) => generate({ ...limits, prompt: "hello", image: fixture("images", name) });
  const data = dataFile([{ question: "hello", image: fixture("images", "wide.png") }]);
  expect(await generate({ ...limits, task: letters, data })).toMatchObject(await about("wide.png"));
  expect(await about("tall.png")).not.toEqual(await about("wide.png"));
  await expect(about("gone.png")).rejects.toThrow(/^`image`: the image \S+ does not exist/);
});

it("holds no image after its batch", async () => {
  const noise = await sharp({
    create: {
      width: 400,
      height: 400,
      channels: 3,
      background: "grey",
      noise: { type: "gaussian", mean: 128, sigma: 50 },
    },
  })
    .png({ compressionLevel: 0 })
    .toBuffer();
  const held = [];
  const data = dataFile(
    Array.from({ length: 100 }, (_, i) => ({ question: `${i}`, image: { bytes: noise.toString("base64") } })),
  );
  const measure = (samples) => {
    // The first collection only queues the buffers for freeing.
    globalThis.gc();
    globalThis.gc();
    const { heapUsed, external } = process.memoryUsage();
    held.push(heapUsed + external);
    return { count: samples.length };
  };
  const task = { ...letters, metrics: measure };
  for (const evalRows of [10, 100])
    await evaluate({ model, task, data, evalRows, maxThoughtTokens: 1, maxAnswerTokens: 1, maxPixels: 56 * 56 });
  expect(held[1] - held[0]).toBeLessThan(0.2 * 90 * noise.length);
});
