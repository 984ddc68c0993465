/** One case of bench/scaling.ts, in a process of its own. Takes it as JSON, and prints its result as JSON. */

import { GREEDY } from "../dist/rollout/sampler.js";
import { openTrainableModel } from "../dist/setup/model.js";
import { Grpo } from "../dist/train/grpo.js";
import { takeStep } from "../dist/train/method.js";
import { PromptQueue, scheduledOptimizer } from "../dist/train/schedule.js";
import { grpoWorkload } from "../dist/train/tree-sampling.js";
import { type Case, type Outcome, randomInputs } from "./random-inputs.js";

const job: Case = JSON.parse(process.argv[2] ?? "");
const made = await randomInputs(job);
const isEvaluation = job.work === "evaluate";
const inputs = isEvaluation
  ? { ...made, settings: { ...made.settings, promptsPerStep: 1 }, evalSets: [{ prompts: made.prompts }] }
  : made;
using model = await openTrainableModel(inputs, grpoWorkload(inputs.settings, inputs.prompts), {});
const schedule = { ...inputs.settings, maxSteps: job.steps };
const method = new Grpo(
  inputs,
  model,
  scheduledOptimizer(model.learner.optimizer, model.ranks, schedule, inputs.notify),
);
const prompts = new PromptQueue(inputs.prompts, 0).take(1, job.prompts);
const work = {
  sample: () =>
    model.sampler.sample(prompts, [job.thoughts, job.answers], {
      sampling: inputs.settings,
      memory: model.memory.sampling,
      images: model.passes.images,
    }),
  evaluate: () => model.sampler.sample(prompts, [], { sampling: GREEDY }),
  step: () => takeStep(1, model, method),
};
const start = process.cpuUsage();
await work[job.work]();
const { user, system } = process.cpuUsage(start);
const outcome: Outcome = {
  seconds: (user + system) / 1e6,
  peakBytes: process.resourceUsage().maxRSS * 1024,
  estimatedBytes: model.memory.estimate.peak,
};
console.log(JSON.stringify(outcome));
