/** Responses to many prompts: trees of one branch, on the sampler that training uses. Ranks take them in turn. */

import type { SamplingSettings } from "../config/schema.js";
import type { Ranks } from "../engine/distributed/ranks.js";
import { type ScoredSample, scoredOn } from "../scoring/metrics.js";
import type { Scorer } from "../scoring/rewards/scorer.js";
import { must } from "../util/errors.js";
import { unlessAborted } from "../util/event-loop.js";
import type { Notify } from "../util/events.js";
import { range } from "../util/numbers.js";
import type { SamplerChat } from "./branches.js";
import { type Prompts, type PromptTree, responsesOf, scoreTrees } from "./responses.js";
import type { Sampler, TreeShape } from "./sampler.js";

/** A sampler, with what it takes to get responses from it on every rank. */
export interface Responder {
  sampler: Sampler;
  sampling: SamplingSettings;
  chat: SamplerChat;
  device: string;
  ranks: Ranks;
  seed: number;
  notify: Notify;
  signal?: AbortSignal;
}

const ONE_BRANCH: TreeShape = [];

/** Returns what `read` makes of each response, grouped by prompt. The results go to other ranks as JSON. */
export async function respond<T>(
  responder: Responder,
  prompts: Prompts,
  samples: number,
  label: string,
  read: (trees: PromptTree[]) => T[] | Promise<T[]>,
  { onTree, needsWholeGroups = false }: { onTree?(tree: PromptTree): void; needsWholeGroups?: boolean } = {},
): Promise<T[][]> {
  const { sampler, sampling, ranks, seed, signal, notify } = responder;
  // A call holds several times the rows that the sampler decodes at once, so that its batch stays full.
  const most = responder.device === "cpu" ? 1024 : 4096;
  const fitting = prompts.largestView > 0 ? Math.min(most, Math.ceil((16 * most) / prompts.longest) * samples) : most;
  // Group rewards need all of a prompt's responses in one call of `read`, and so on one rank.
  const together = needsWholeGroups ? Math.max(1, Math.floor(fitting / samples)) * samples : fitting;
  const isByPrompt = needsWholeGroups || prompts.count >= ranks.size;
  const total = prompts.count * samples;
  const rankAt = (i: number): number => (isByPrompt ? Math.floor(i / samples) : i) % ranks.size;
  const own = range(total).filter((i) => rankAt(i) === ranks.rank);
  // Stratified responses are the branches of one tree. Each is still asked for alone, so that memory stays as planned.
  const areSiblings = sampling.siblingSampling === "stratified";
  const results: T[] = [];
  let sampled = 0;
  notify({ type: "progress", label, done: 0, total });
  while (results.length < own.length) {
    const requests = own.slice(results.length, results.length + together).map((i) => {
      const prompt = prompts.at(Math.floor(i / samples));
      const [key, sample] = [["respond", seed, prompt.index], i % samples];
      return areSiblings ? { ...prompt, key, only: [sample] } : { ...prompt, key: [...key, sample] };
    });
    const trees = await sampler.sample(requests, areSiblings ? [samples] : ONE_BRANCH, {
      sampling,
      signal,
      notify,
      onTree(tree) {
        onTree?.(tree);
        notify({ type: "progress", label, done: Math.floor((total * ++sampled) / own.length), total });
      },
    });
    results.push(...(await read(trees)));
  }
  const shares = (await ranks.gather(results)).map((share) => share.values());
  const all = range(total).map((i) => must(shares[rankAt(i)]).next().value as T);
  return range(prompts.count).map((i) => all.slice(i * samples, (i + 1) * samples));
}

export async function scoredResponses(
  responder: Responder,
  prompts: Prompts,
  scorer: Scorer,
  samples: number,
  label: string,
): Promise<ScoredSample[][]> {
  const read = async (trees: PromptTree[]) => {
    const scoring = scoreTrees(trees, responder.chat, (responses) =>
      scorer.score(responses, { groupKey: ({ index }) => index }),
    );
    return (await unlessAborted(scoring, responder.signal)).map(({ row: _, ...sample }) => sample);
  };
  const groups = await respond(responder, prompts, samples, label, read, {
    onTree: (tree) => scorer.begin(responsesOf(tree, responder.chat)),
    needsWholeGroups: scorer.needsWholeGroups,
  });
  return groups.map((group, position) => scoredOn(() => prompts.row(position), group));
}
