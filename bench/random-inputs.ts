/** Makes up a run's inputs: prompts of random tokens, random rewards, and no way for a branch to end early. */
import { join } from "node:path";
import { parseSettings } from "../dist/config/options.js";
import { asDrawing, measureImage } from "../dist/images/decode.js";
import { placeViews, viewsOf } from "../dist/model/chat/images.js";
import { openSource } from "../dist/policy/load.js";
import { planLora } from "../dist/policy/lora-plan.js";
import { outlineOf } from "../dist/policy/memory/outline.js";
import { must } from "../dist/util/errors.js";
import { silent } from "../dist/util/events.js";
import { range } from "../dist/util/numbers.js";
import { Random } from "../dist/util/random.js";
import { type Job, RANK } from "./workloads.js";

export type OurJob = Extract<Job, { trainer: "ours" }> & { microBatchTokens?: number };

/** One case of bench/scaling.ts, and its result. */
export type Case = OurJob & { work: "sample" | "step" | "evaluate" };
export interface Outcome {
  seconds: number;
  peakBytes: number;
  estimatedBytes: number;
}

export async function randomInputs(job: OurJob) {
  const { model, device, threads, algorithm, thoughts, answers, memoryGb } = job;
  const lengths = {
    maxThoughtTokens: job.thoughtTokens,
    maxAnswerTokens: job.answerTokens,
    promptsPerStep: job.prompts,
  };
  const options = {
    model,
    device,
    threads,
    algorithm,
    thoughts,
    answers,
    memoryGb,
    ...lengths,
    loraR: RANK,
    microBatchTokens: job.microBatchTokens,
  };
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
