/** One of our arms, in a process of its own. It takes a job as JSON, and prints the result. A bare place gives its rates. */
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseSettings } from "../dist/config/options.js";
import { launch } from "../dist/engine/distributed/launch.js";
import { startEngine } from "../dist/engine/runtime/engine.js";
import { rankEnvironment } from "../dist/engine/runtime/rank-environment.js";
import { bridge } from "../dist/engine/tensor/bridge.js";
import { noGrad, Owner } from "../dist/engine/tensor/scope.js";
import { op, type Tensor } from "../dist/engine/tensor/tensor.js";
import { asDrawing, measureImage } from "../dist/images/decode.js";
import { defineTask, train } from "../dist/index.js";
import { placeViews, viewsOf } from "../dist/model/chat/images.js";
import { linear } from "../dist/model/nn/layers.js";
import { loadStoredModel, openSource } from "../dist/policy/load.js";
import { planLora } from "../dist/policy/lora-plan.js";
import { planSampling } from "../dist/policy/memory/memory-plan.js";
import { outlineOf } from "../dist/policy/memory/outline.js";
import { localSampler } from "../dist/rollout/local-sampler.js";
import { openTrainableModel } from "../dist/setup/model.js";
import { Grpo } from "../dist/train/grpo.js";
import { takeStep } from "../dist/train/method.js";
import { PromptQueue, scheduledOptimizer } from "../dist/train/schedule.js";
import { grpoWorkload } from "../dist/train/tree-sampling.js";
import { must } from "../dist/util/errors.js";
import { silent } from "../dist/util/events.js";
import { mean, range } from "../dist/util/numbers.js";
import { Random } from "../dist/util/random.js";
import type { Job, Place, Rates, Result } from "./workloads.js";

const job: Job & Place = JSON.parse(process.argv[2] ?? "");
const { model, device, threads, thoughts, answers } = job;
const options = {
  model,
  device,
  threads,
  thoughts,
  answers,
  algorithm: answers === 1 ? ("grpo" as const) : ("grpo-ma" as const),
  ...(job.thoughtTokens > 0 && { maxThoughtTokens: job.thoughtTokens }),
  maxAnswerTokens: job.answerTokens,
  promptsPerStep: job.prompts,
  maxSteps: job.steps,
  loraR: job.rank,
  beta: 0.04,
  learningRate: 1e-5,
  ...job.options,
};

const timesOf = (line: Record<string, unknown>): Result["steps"][number] => ({
  total: Number(line.step_time),
  sample: Number(line["time/sample"]),
  reference: Number(line["time/reference"]),
});

/** Makes up a run's inputs: prompts of random tokens, random rewards, and no way for a branch to end early. */
async function randomInputs() {
  const settings = parseSettings("train", options, ["out"]);
  const stored = await outlineOf(await openSource(settings, silent), silent);
  const random = new Random(["bench"]);
  const sections = ["think", "answer"];
  const task = { task: { prompt: () => "", rewards: {} }, origin: "object", name: "random", sections } as const;
  const { vision, vocabSize } = stored.files.architecture;
  const picture = join(model, "image.png");
  const images = vision ? [asDrawing(picture, await measureImage(picture))] : [];
  const views = images.flatMap((image) => viewsOf(image, must(vision).plan(image, {}), picture));
  if (views[0]?.count !== job.imageTokens) throw new Error(`The image does not have ${job.imageTokens} tokens.`);
  const prompts = range(job.prompts * job.steps).map((index) => {
    const [first, ...words] = range(job.promptTokens).map(() => random.integer(1, Math.min(49147, vocabSize - 1)));
    const tokens = [must(first), ...range(job.imageTokens ?? 0).map(() => must(vision).slotId), ...words];
    const row = { index, task, data: {}, row: {}, messages: [], images, place: `row ${index}` };
    return { ...row, tokens, views: vision && placeViews(tokens, vision.slotId, views), started: "" };
  });
  const randomScore = () => ({ reward: random.integer(0, 1000) / 1000, rewards: {} });
  return {
    settings,
    stored,
    lora: planLora(settings, stored),
    steps: job.steps,
    scorer: { score: async (responses: unknown[]) => responses.map(randomScore) },
    // With no stop id and no closing tag, every branch runs to its limit.
    chat: {
      stopIds: [],
      bannedIds: vision ? [vision.slotId] : [],
      tokenizer: { encode: () => [], decode: (ids: readonly number[]) => ids.join(" ") },
    },
    prompts: {
      count: prompts.length,
      longest: job.promptTokens + (job.imageTokens ?? 0),
      largestView: job.imageTokens ?? 0,
      row: (i: number) => must(prompts[i]),
      sections: [sections],
      at: (i: number) => must(prompts[i]),
    },
    evalSets: [],
    notify: silent,
  };
}

async function randomSteps(): Promise<Partial<Result>> {
  const inputs = await randomInputs();
  using opened = await openTrainableModel(inputs, grpoWorkload(inputs.settings, inputs.prompts), {});
  const schedule = { ...inputs.settings, maxSteps: job.steps };
  const method = new Grpo(inputs, opened, scheduledOptimizer(opened.learner.optimizer, opened.ranks, schedule, silent));
  const steps: Result["steps"] = [];
  for (const step of range(job.steps, 1)) {
    const { metrics } = await takeStep(step, opened, method);
    if (metrics["completions/mean_length"] !== job.thoughtTokens + job.answerTokens || !Number(metrics.grad_norm))
      throw new Error(`The step did not do the stated work: ${JSON.stringify(metrics)}`);
    steps.push(timesOf(metrics));
  }
  return { steps, estimatedBytes: opened.memory.estimate.peak };
}

async function randomSamples(): Promise<Partial<Result>> {
  const { settings, chat, prompts, ...inputs } = await randomInputs();
  const [engine, stored] = [await startEngine(settings, silent), await inputs.stored.fetch()];
  using owner = new Owner();
  const memory = planSampling(engine, { settings, stored, prompts, otherModels: [] });
  const sampler = localSampler({ model: loadStoredModel(engine, stored, owner), chat, settings, memory });
  const queue = new PromptQueue(prompts, 0);
  const steps: Result["steps"] = [];
  for (const step of range(job.steps, 1)) {
    const start = performance.now();
    await sampler.sample(queue.take(step, job.prompts), [thoughts, answers], { sampling: settings });
    const total = (performance.now() - start) / 1000;
    steps.push({ total, sample: total });
  }
  return { steps };
}

/** Every step has the same rows, and a rate so low that it samples from the starting model. */
async function realSteps(data: NonNullable<Job["rows"]>): Promise<Partial<Result>> {
  const task = defineTask({
    prompt: (row) => row.question,
    sections: [],
    rewards: { accuracy: ({ row, completion }) => completion.includes(row.answer) },
  });
  const tool = { tools: ["bench/calculator_tool.py:calculate"], maxTurns: 2, maxResultTokens: 64 };
  const [folder, lines] = [mkdtempSync(join(tmpdir(), "grpo-ma-")), [] as Record<string, unknown>[]];
  await train(
    { ...options, ...(job.hasTool && tool), task, data, learningRate: 1e-9, out: join(folder, "run") },
    { onMetrics: (line) => void ("step_time" in line && lines.push(line)) },
  ).finally(() => rmSync(folder, { recursive: true }));
  const meanLength = mean(lines.slice(1).map((line) => Number(line["completions/mean_length"])));
  return { steps: lines.map(timesOf), meanLength };
}

/** Each rate is the best of our kernels and the stock operators. */
async function rates(): Promise<Rates> {
  const engine = await startEngine({ device, threads, dtype: "auto" }, silent);
  const filled = (...shape: number[]): Tensor => op("full", shape, 0.5, engine.dtype, null, engine.device);
  function fastest(...works: (() => Tensor)[]): number {
    const seconds = works.flatMap((work) =>
      range(8).map(() => {
        const start = performance.now();
        // Reading one number waits for a GPU to finish.
        noGrad(() => work().reshape(-1).narrow(0, 0, 1).item());
        return (performance.now() - start) / 1000;
      }),
    );
    return Math.min(...seconds);
  }
  return noGrad(() => {
    const size = device === "cpu" ? 1536 : 8192;
    const [square, row, large] = [filled(size, size), filled(1, 1024), filled(2 ** 18, 1024)];
    const product = fastest(...[engine, { ...engine, kernels: false }].map((on) => () => linear(on, square, square)));
    const read = fastest(
      () => large.sum(),
      () => linear(engine, row, large),
    );
    return { flops: (2 * size ** 3) / product, bandwidth: (large.count * (device === "cpu" ? 4 : 2)) / read };
  });
}

if (process.env.RANKS && !rankEnvironment()) {
  process.argv[1] = "node_modules/.bin/jiti";
  process.exit(await launch(Number(process.env.RANKS), ["bench/ours.ts", JSON.stringify(job)]));
}
const result = await (!model
  ? rates()
  : job.rows
    ? realSteps(job.rows)
    : job.onlySamples
      ? randomSamples()
      : randomSteps());
const peakBytes = device === "cpu" ? process.resourceUsage().maxRSS * 1024 : bridge().cudaMemory(0)[1];
if (!rankEnvironment()?.rank) console.log(JSON.stringify({ ...result, peakBytes }));
