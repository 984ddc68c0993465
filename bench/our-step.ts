import { launch } from "../dist/engine/distributed/launch.js";
import { rankEnvironment } from "../dist/engine/runtime/rank-environment.js";
import { bridge } from "../dist/engine/tensor/bridge.js";
import { openTrainableModel } from "../dist/setup/model.js";
import { Grpo } from "../dist/train/grpo.js";
import { takeStep } from "../dist/train/method.js";
import { scheduledOptimizer } from "../dist/train/schedule.js";
import { grpoWorkload } from "../dist/train/tree-sampling.js";
import { must } from "../dist/util/errors.js";
import { range } from "../dist/util/numbers.js";
import { type OurJob, randomInputs } from "./random-inputs.js";
import type { Result } from "./workloads.js";

const job: OurJob = JSON.parse(process.argv[2] ?? "");
if ((job.ranks ?? 1) > 1 && !rankEnvironment()) {
  process.argv[1] = "node_modules/.bin/jiti";
  process.exit(await launch(must(job.ranks), ["bench/our-step.ts", JSON.stringify(job)]));
}
const { device } = job;
const inputs = await randomInputs(job);
using model = await openTrainableModel(inputs, grpoWorkload(inputs.settings, inputs.prompts), {});
const schedule = { ...inputs.settings, maxSteps: job.steps };
const method = new Grpo(
  inputs,
  model,
  scheduledOptimizer(model.learner.optimizer, model.ranks, schedule, inputs.notify),
);
const steps: Result["steps"] = [];
for (const step of range(job.steps, 1)) {
  const { metrics } = await takeStep(step, model, method);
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
if (model.ranks.rank === 0) console.log(JSON.stringify({ steps, peakBytes }));
