/** Times whole steps of our trainer. Takes one job as JSON and prints its result as JSON. */
import { join } from "node:path";
import { placeViews, viewsOf } from "../dist/chat/images.js";
import { resolveSettings } from "../dist/config/resolve.js";
import { launch } from "../dist/distributed/launch.js";
import { asDrawing, measureImage } from "../dist/images/decode.js";
import { findPolicy, openSource } from "../dist/policy/load.js";
import { planLora } from "../dist/policy/lora-plan.js";
import { rankEnvironment } from "../dist/runtime/rank-environment.js";
import { bridge } from "../dist/tensor/bridge.js";
import { Grpo, grpoWorkload } from "../dist/train/grpo/grpo.js";
import { takeStep } from "../dist/train/loop.js";
import { Session } from "../dist/train/session.js";
import { must } from "../dist/util/errors.js";
import { silent } from "../dist/util/events.js";
import { range } from "../dist/util/numbers.js";
import { Random } from "../dist/util/random.js";
import { type Job, RANK, type Result } from "./workloads.js";

const job: Extract<Job, { trainer: "ours" }> = JSON.parse(process.argv[2] ?? "");
if ((job.ranks ?? 1) > 1 && !rankEnvironment()) {
  process.argv[1] = "node_modules/.bin/jiti";
  process.exit(await launch(must(job.ranks), ["bench/our-step.ts", JSON.stringify(job)]));
}
const { model, device, threads, algorithm, thoughts, answers, memoryGb } = job;
const lengths = { maxThoughtTokens: job.thoughtTokens, maxAnswerTokens: job.answerTokens, promptsPerStep: job.prompts };
const options = { model, device, threads, algorithm, thoughts, answers, memoryGb, ...lengths, loraR: RANK };
const settings = { ...resolveSettings("train", { ...options, task: "random", out: "unused" }), maxSteps: job.steps };
const stored = await findPolicy(await openSource(settings, silent), silent);
const random = new Random(["bench"]);
const sections = ["think", "answer"];
const task = { task: { prompt: () => "", rewards: {} }, origin: "object", name: "random", sections } as const;
const { vision } = stored.files.architecture;
const picture = join(model, "image.png");
const images = vision ? [asDrawing(picture, await measureImage(picture))] : [];
const views = images.flatMap((image) => viewsOf(image, must(vision).plan(image, {}), picture));
if (views[0]?.count !== job.imageTokens) throw new Error(`The image does not have ${job.imageTokens} tokens.`);
const prompts = range(job.prompts * job.steps).map((index) => {
  const [first, ...words] = range(job.promptTokens).map(() => random.integer(1, 49147));
  const tokens = [must(first), ...range(job.imageTokens ?? 0).map(() => must(vision).slotId), ...words];
  const row = { index, task, data: {}, row: {}, messages: [], images, place: `row ${index}` };
  return { ...row, tokens, views: vision && placeViews(tokens, vision.slotId, views), started: "" };
});
const randomScore = () => ({ reward: random.integer(0, 1000) / 1000, rewards: {} });
const inputs = {
  settings,
  stored,
  lora: planLora(settings, stored),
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

using session = await Session.open(inputs, grpoWorkload(inputs));
const method = new Grpo(inputs, session);
const steps: Result["steps"] = [];
for (const step of range(job.steps, 1)) {
  const { metrics } = await takeStep(step, session, method);
  if (metrics["completions/mean_length"] !== job.thoughtTokens + job.answerTokens || !Number(metrics.grad_norm)) {
    throw new Error(`The step did not do the stated work: ${JSON.stringify(metrics)}`);
  }
  const phase = (name: string): number => Number(metrics[`time/${name}`]);
  steps.push({
    total: Number(metrics.step_time),
    sample: phase("sample"),
    reference: phase("reference"),
    update: phase("update"),
  });
}
const peakBytes = device === "cpu" ? process.resourceUsage().maxRSS * 1024 : bridge().cudaMemory(0)[1];
if (session.ranks.rank === 0) console.log(JSON.stringify({ steps, peakBytes }));
