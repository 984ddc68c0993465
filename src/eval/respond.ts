/** Responses to many prompts: trees of one branch, on the sampler that training uses. */
import { must } from "../base/errors.js";
import type { Notify } from "../base/events.js";
import { range } from "../base/numbers.js";
import type { Metrics } from "../objective/diagnostics.js";
import { type Prompt, scoreTree } from "../rollout/responses.js";
import { type Sampler, sampleTrees } from "../rollout/sampler.js";
import type { Tree } from "../rollout/tree.js";
import type { Sample, Score, Task } from "../tasks/task.js";
import { taskMetrics } from "./metrics.js";

export interface Job {
  sampler: Sampler;
  prompts: readonly Prompt[];
  samples: number;
  seed: number;
  notify: Notify;
}

/** Returns what `read` makes of each response, grouped by prompt. */
export async function respond<T>(
  job: Job,
  label: string,
  read: (prompt: Prompt, tree: Tree) => T | Promise<T>,
): Promise<T[][]> {
  const { sampler, prompts, samples, seed } = job;
  // Enough rows for the products to run at full speed, and few enough for progress to show.
  const together = sampler.model.engine.device === "cpu" ? 128 : 512;
  const total = prompts.length * samples;
  const results: T[] = [];
  job.notify({ type: "progress", label, done: 0, total });
  while (results.length < total) {
    const requests = range(Math.min(together, total - results.length), results.length).map((i) => {
      const prompt = must(prompts[Math.floor(i / samples)]);
      return { ...prompt, key: ["respond", seed, prompt.index, i % samples] };
    });
    const trees = await sampleTrees(sampler, requests);
    results.push(...(await Promise.all(requests.map((request, i) => read(request, must(trees[i]))))));
    job.notify({ type: "progress", label, done: results.length, total });
  }
  return prompts.map((_, i) => results.slice(i * samples, (i + 1) * samples));
}

export function scoredResponses(job: Job, task: Task, label: string): Promise<(Sample & Score)[][]> {
  return respond(job, label, async (prompt, tree) =>
    must((await scoreTree(task, prompt, tree, job.sampler.vocabulary))[0]),
  );
}

export async function greedyMetrics(job: Omit<Job, "samples">, task: Task): Promise<Metrics> {
  const greedy = { ...job, samples: 1, sampler: { ...job.sampler, temperature: 0 } };
  return taskMetrics(task, (await scoredResponses(greedy, task, "eval")).flat());
}
