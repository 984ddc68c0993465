/** Times whole steps of our trainer. Takes one job as JSON and prints its result as JSON. */
import { must } from "../dist/base/errors.js";
import { silent } from "../dist/base/events.js";
import { range } from "../dist/base/numbers.js";
import { Random } from "../dist/base/random.js";
import { resolveSettings } from "../dist/config/resolve.js";
import { findPolicy, openSource } from "../dist/load/policy.js";
import { bridge } from "../dist/tensor/bridge.js";
import { Grpo, grpoWorkload } from "../dist/train/grpo.js";
import { takeStep } from "../dist/train/loop.js";
import { planLora } from "../dist/train/lora-plan.js";
import { Session } from "../dist/train/session.js";
import { type Job, RANK, type Result } from "./workloads.js";

const job: Extract<Job, { trainer: "ours" }> = JSON.parse(process.argv[2] ?? "");
const { model, device, threads, algorithm, thoughts, answers, memoryGb } = job;
const lengths = { maxThoughtTokens: job.thoughtTokens, maxAnswerTokens: job.answerTokens, promptsPerStep: job.prompts };
const options = { model, device, threads, algorithm, thoughts, answers, memoryGb, ...lengths, loraR: RANK };
const settings = { ...resolveSettings("train", { ...options, task: "random", out: "unused" }), maxSteps: job.steps };
const stored = await findPolicy(await openSource(settings, silent), silent);
const random = new Random(["bench"]);
const sections = ["think", "answer"];
const task = { task: { prompt: () => "", rewards: {} }, origin: "object", name: "random", sections } as const;
const prompts = range(job.prompts * job.steps).map((index) => {
  const tokens = range(job.promptTokens).map(() => random.integer(1, 49151));
  return { index, tokens, task, data: {}, row: {}, messages: [], place: `row ${index}`, started: "" };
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
    bannedIds: [],
    tokenizer: { encode: () => [], decode: (ids: readonly number[]) => ids.join(" ") },
  },
  prompts: {
    count: prompts.length,
    longest: job.promptTokens,
    sections: [sections],
    at: (i: number) => must(prompts[i]),
  },
  evalSets: [],
  notify: silent,
};

const session = await Session.open(inputs, grpoWorkload(inputs));
const method = new Grpo(inputs, session, undefined);
const steps: Result["steps"] = [];
for (const step of range(job.steps, 1)) {
  const { metrics } = await takeStep(step, session, method, inputs);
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
console.log(JSON.stringify({ steps, peakBytes }));
