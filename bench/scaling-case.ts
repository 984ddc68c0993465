/** One case of bench/scaling.ts, in a process of its own. Takes it as JSON, and prints its result as JSON. */
import { Grpo, grpoWorkload } from "../dist/train/grpo/grpo.js";
import { PromptQueue } from "../dist/train/grpo/prompt-queue.js";
import { takeStep } from "../dist/train/loop.js";
import { Session } from "../dist/train/session.js";
import { type Case, type Outcome, randomInputs } from "./random-inputs.js";

const job: Case = JSON.parse(process.argv[2] ?? "");
const made = await randomInputs(job);
const isEvaluation = job.work === "evaluate";
const inputs = isEvaluation
  ? { ...made, settings: { ...made.settings, promptsPerStep: 1 }, evalSets: [{ prompts: made.prompts }] }
  : made;
using session = await Session.open(inputs, grpoWorkload(inputs));
const prompts = new PromptQueue(inputs.prompts, 0).take(1, job.prompts);
const work = {
  sample: () => session.sampler(inputs.settings).sample(prompts, [job.thoughts, job.answers]),
  evaluate: () => session.greedySampler().sample(prompts, []),
  step: () => takeStep(1, session, new Grpo(inputs, session)),
};
const start = process.cpuUsage();
await work[job.work]();
const { user, system } = process.cpuUsage(start);
const outcome: Outcome = {
  seconds: (user + system) / 1e6,
  peakBytes: process.resourceUsage().maxRSS * 1024,
  estimatedBytes: session.memory.estimate.peak,
};
console.log(JSON.stringify(outcome));
