/** Responses to many prompts: trees of one branch, on the sampler that training uses. Ranks take them in turn. */

import type { Ranks } from "../engine/distributed/ranks.js";
import { type Scored, scoredOn } from "../scoring/metrics.js";
import type { Scorer } from "../scoring/rewards/scorer.js";
import type { Prompts } from "../setup/encode.js";
import { must } from "../util/errors.js";
import type { Notify } from "../util/events.js";
import { range } from "../util/numbers.js";
import { unlessAborted } from "../util/turns.js";
import type { Vocabulary } from "./branches.js";
import { type PromptTree, responsesOf, scoreTrees } from "./responses.js";
import type { Sampler, TreeShape } from "./sampler.js";
import type { SiblingSampling } from "./siblings.js";

export interface Job {
  sampler: Sampler;
  siblingSampling?: SiblingSampling;
  vocabulary: Vocabulary;
  device: string;
  ranks: Ranks;
  prompts: Prompts;
  seed: number;
  notify: Notify;
  signal?: AbortSignal;
}

const ONE_BRANCH: TreeShape = [];

/** Returns what `read` makes of each response, grouped by prompt. That must be plain data. */
export async function respond<T>(
  job: Job,
  samples: number,
  label: string,
  read: (trees: PromptTree[]) => T[] | Promise<T[]>,
  onTree?: (tree: PromptTree) => void,
): Promise<T[][]> {
  const { sampler, ranks, prompts, seed } = job;
  // Several times the rows that the sampler decodes at once, so that finished ones have others to take their place.
  const most = job.device === "cpu" ? 1024 : 4096;
  const together = prompts.largestView > 0 ? Math.min(most, Math.ceil((16 * most) / prompts.longest) * samples) : most;
  const total = prompts.count * samples;
  const rankAt = (i: number): number => (prompts.count >= ranks.size ? Math.floor(i / samples) : i) % ranks.size;
  const own = range(total).filter((i) => rankAt(i) === ranks.rank);
  // Stratified responses are the branches of one tree. Each is still asked for alone, so that memory stays as planned.
  const areSiblings = job.siblingSampling === "stratified";
  const results: T[] = [];
  let sampled = 0;
  job.notify({ type: "progress", label, done: 0, total });
  while (results.length < own.length) {
    const requests = own.slice(results.length, results.length + together).map((i) => {
      const prompt = prompts.at(Math.floor(i / samples));
      const [key, sample] = [["respond", seed, prompt.index], i % samples];
      return areSiblings ? { ...prompt, key, only: [sample] } : { ...prompt, key: [...key, sample] };
    });
    const trees = await sampler.sample(requests, areSiblings ? [samples] : ONE_BRANCH, (tree) => {
      onTree?.(tree);
      job.notify({ type: "progress", label, done: Math.floor((total * ++sampled) / own.length), total });
    });
    results.push(...(await read(trees)));
  }
  const shares = (await ranks.gather(results)).map((share) => share.values());
  const all = range(total).map((i) => must(shares[rankAt(i)]).next().value as T);
  return range(prompts.count).map((i) => all.slice(i * samples, (i + 1) * samples));
}

export async function scoredResponses(job: Job, scorer: Scorer, samples: number, label: string): Promise<Scored[][]> {
  const read = async (trees: PromptTree[]) => {
    const scoring = scoreTrees(trees, job.vocabulary, (responses) => scorer.score(responses));
    return (await unlessAborted(scoring, job.signal)).map(({ row: _, ...sample }) => sample);
  };
  const groups = await respond(job, samples, label, read, (tree) => scorer.begin(responsesOf(tree, job.vocabulary)));
  return groups.map((group, position) => scoredOn(() => job.prompts.row(position), group));
}
