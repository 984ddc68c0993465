/** The policy's passes over a rollout. Each rank takes its own nodes, whose weights are shares of the whole step's loss. */
import type { Ranks } from "../../engine/distributed/ranks.js";
import { rankOf } from "../../engine/distributed/shares.js";
import type { Tensor } from "../../engine/tensor/tensor.js";
import { levelNames, type Metrics } from "../../objective/diagnostics.js";
import type { Loss } from "../../objective/loss.js";
import { mismatchMetrics, mismatchTally } from "../../objective/mismatch.js";
import type { Term } from "../../objective/terms.js";
import { byTerm } from "../../policy/micro-batches.js";
import type { Policy } from "../../policy/policy.js";
import { levelLimits } from "../../rollout/stages.js";
import type { Inputs } from "../../setup/read-inputs.js";
import { must } from "../../util/errors.js";
import { range, sum } from "../../util/numbers.js";
import type { Stopwatch } from "../stopwatch.js";
import type { Rollout } from "./grpo-state.js";

/** The sums over one micro-batch. */
interface Tally {
  loss: number;
  clipped: number;
  levels: { scored: number; kl: number }[];
}

/** It serves one step. */
export class TreePolicy {
  /** How many distinct tokens the step's backward passes read, on all ranks. */
  tokens = 0;

  constructor(
    private readonly inputs: Pick<Inputs<"train">, "settings" | "prompts">,
    private readonly session: { policy: Policy; ranks: Ranks },
    private readonly step: number,
    private readonly stopwatch: Stopwatch,
  ) {}

  /** Leaves the gradient of `lossOf` on the trained weights, and in the rollout what a later step on it needs. */
  async backward(rollout: Rollout, lossOf: (logProbs: Tensor, nodes: Term[]) => Loss): Promise<Metrics> {
    const { settings } = this.inputs;
    const { policy, ranks } = this.session;
    const [terms, depth] = [this.ownTerms(rollout), levelLimits(settings).length];
    if (settings.beta > 0) await this.addReference(terms);

    const { tallies: own, tokens } = await policy.backward(
      this.step,
      terms,
      settings.temperature,
      (logProbs, batch) => {
        const { loss, kl, clipped } = lossOf(logProbs, batch.terms);
        const levels = range(depth).map(() => ({ scored: 0, kl: 0 }));
        for (const [term, values] of byTerm(batch, kl?.numbers() ?? [])) {
          must(levels[term.level]).scored += term.positions.length;
          must(levels[term.level]).kl += sum(values);
        }
        const tally = { loss: loss.item(), clipped: clipped.sum().item(), levels };
        return { loss, tally: { ...tally, logProbs: byTerm(batch, logProbs.numbers()) } };
      },
    );
    for (const [term, values] of own.flatMap(({ logProbs }) => logProbs)) term.old ??= values;
    const all = await ranks.gather({ tokens, tallies: own.map(({ logProbs: _, ...tally }): Tally => tally) });
    this.tokens = sum(all.map((part) => part.tokens));
    if (this.step % settings.numIterations !== 0) rollout.terms = await this.rejoined(terms);
    return {
      ...lossMetrics(
        all.flatMap((part) => part.tallies),
        depth,
        settings.beta > 0,
      ),
      ...(settings.useVllm && (await this.mismatch(terms))),
    };
  }

  /** How far the server's log-probabilities are from ours, over all ranks. */
  private async mismatch(terms: readonly Term[][]): Promise<Metrics> {
    const { settings } = this.inputs;
    const own = terms
      .flat()
      .flatMap(({ old, sampled }) => (sampled ? mismatchTally({ old: must(old), sampled }, settings) : []));
    return mismatchMetrics((await this.session.ranks.gather(own)).flat(), settings);
  }

  /** Copies of this rank's terms, with their images. */
  private ownTerms({ terms, prompts }: Rollout): Term[][] {
    const { rank, size } = this.session.ranks;
    return terms.map((group, i) => {
      const own = group.filter(({ thought }) => rankOf(i, thought, terms.length, size) === rank);
      const hasImages = own.length > 0 && this.inputs.prompts.largestView > 0;
      const views = hasImages ? this.inputs.prompts.at(must(prompts[i])).views : undefined;
      return own.map((term) => ({ ...term, views }));
    });
  }

  /** A rollout that is reused has these log-probabilities already. */
  private async addReference(terms: readonly Term[][]): Promise<void> {
    if (terms.flat().every((term) => term.reference)) return;
    const found = await this.stopwatch.time("reference", () =>
      this.session.policy.referenceLogProbs(terms, this.inputs.settings.temperature),
    );
    for (const [term, values] of found) term.reference = values;
  }

  /** The terms with every rank's log-probabilities, so that any number of ranks can go on from them. */
  private async rejoined(own: readonly Term[][]): Promise<Term[][]> {
    const all = await this.session.ranks.gather(own.map((group) => group.map(({ views: _, ...term }) => term)));
    return own.map((_, i) => all.flatMap((groups) => must(groups[i])).sort((a, b) => a.thought - b.thought));
  }
}

function lossMetrics(tallies: readonly Tally[], depth: number, hasKl: boolean): Metrics {
  const names = levelNames(depth);
  const total = (key: "loss" | "clipped"): number => sum(tallies.map((tally) => tally[key]));
  const over = (levels: number[], key: "scored" | "kl"): number =>
    sum(tallies.flatMap((tally) => levels.map((level) => must(tally.levels[level])[key])));
  const every = range(names.length);
  const metrics = { loss: total("loss"), "clip_ratio/region_mean": total("clipped") / (over(every, "scored") || 1) };
  if (!hasKl) return metrics;
  const kl = (levels: number[]): number => over(levels, "kl") / over(levels, "scored");
  const byLevel = names.length === 1 ? [] : names.map((name, i) => [`${name}/kl`, kl([i])]);
  return { ...metrics, kl: kl(every), ...Object.fromEntries(byLevel) };
}
