/** Responses to many prompts: trees of one branch, on the sampler that training uses. */
import { must } from "../base/errors.js";
import type { Notify } from "../base/events.js";
import { range } from "../base/numbers.js";
import type { ResponseSettings } from "../config/schema.js";
import type { Prompts } from "../load/prompts.js";
import type { Metrics } from "../objective/diagnostics.js";
import type { Scorer } from "../rewards/scorer.js";
import { type Grown, scoreTrees } from "../rollout/responses.js";
import { type Sampler, sampleTrees } from "../rollout/sampler.js";
import { stagesFor } from "../rollout/stages.js";
import { type Scored, taskMetrics } from "./metrics.js";

export interface Job {
  sampler: Sampler;
  prompts: Prompts;
  settings: ResponseSettings;
  notify: Notify;
}

/** Returns what `read` makes of each response, grouped by prompt. */
export async function respond<T>(
  job: Job,
  samples: number,
  label: string,
  read: (grown: Grown[]) => T[] | Promise<T[]>,
): Promise<T[][]> {
  const { sampler, prompts, settings } = job;
  // Enough rows for the products to run at full speed, and few enough for progress to show.
  const together = sampler.model.engine.device === "cpu" ? 128 : 512;
  const total = prompts.count * samples;
  const results: T[] = [];
  job.notify({ type: "progress", label, done: 0, total });
  while (results.length < total) {
    const requests = range(Math.min(together, total - results.length), results.length).map((i) => {
      const prompt = prompts.at(Math.floor(i / samples));
      const stages = stagesFor(prompt.task.sections, settings, 1, 1);
      return { ...prompt, stages, key: ["respond", settings.seed, prompt.index, i % samples] };
    });
    const trees = await sampleTrees(sampler, requests);
    results.push(...(await read(requests.map((prompt, i) => ({ prompt, tree: must(trees[i]) })))));
    job.notify({ type: "progress", label, done: results.length, total });
  }
  return range(prompts.count).map((i) => results.slice(i * samples, (i + 1) * samples));
}

export function scoredResponses(job: Job, scorer: Scorer, samples: number, label: string): Promise<Scored[][]> {
  return respond(job, samples, label, async (grown) => {
    const scored = await scoreTrees(grown, job.sampler.vocabulary, (responses) => scorer.score(responses));
    return scored.map((sample, i) => ({ sample, task: must(grown[i]).prompt.task.task }));
  });
}

export async function greedyMetrics(job: Job, scorer: Scorer): Promise<Metrics> {
  const greedy = { ...job, sampler: { ...job.sampler, temperature: 0 } };
  return taskMetrics((await scoredResponses(greedy, scorer, 1, "eval")).flat());
}
