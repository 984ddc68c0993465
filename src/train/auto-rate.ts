/**
 * `--learning-rate auto`. One rate barely changes one model and breaks another, but what a good update does to a model's
 * predictions is much the same for all. So the first update is tried out, and the rate is scaled until it has that effect.
 * docs/method.md has the formulas.
 */
import { z } from "zod";
import type { Settings } from "../config/schema.js";
import type { Decoder } from "../model/decoder.js";
import type { TargetSequence } from "../objective/terms.js";
import type { TrainableModel } from "../setup/model.js";
import { must } from "../util/errors.js";
import { type Notify, note } from "../util/events.js";
import { type JsonObject, validate } from "../util/files.js";
import { sum } from "../util/numbers.js";
import { keyedUniform } from "../util/random.js";

/** A sequence that an update is meant to change. */
export interface Trained extends TargetSequence {
  /** The sequences of a tree with the same `thought` are measured together, and lie on one rank. */
  thought?: number;
  /** Its log-probabilities in the pass that gave the gradient. */
  current?: number[];
}

/** The shift of the first update. The first update at a tuned rate has about this shift, on the quickstart and the calculator. */
const TARGET_SHIFT = 0.45;
/** An update leaps if its shift is over this. Later updates usually have a smaller shift than the first. */
const LEAP_SHIFT = 1.2;
/** A token counts as certain once its probability is about this near to 1, since rounding then hides its log-odds. */
const CERTAIN = 1e-4;
/** The search for a rate starts from a usual one, and stays below a rate that no model trains at. */
const RATES = { lora: 1e-4, full: 1e-5, most: 1e-2 };
const MOST_TRIALS = 6;
/** The rate falls as 1 / √(1 + updates / DECAY_UPDATES), so that a long run does not wander off. */
const DECAY_UPDATES = 10;
/** The routine checks for a leap read at most about this share of the tokens that training reads. */
const CHECKED_SHARE = 0.02;
/** AdamW takes an unusually long step on a gradient that is this many times the usual one, so that step is always checked. */
const SPIKE = 5;

const stored = z.object({ peakRate: z.number().positive().optional() });

/** Two digits are as many as the measurement has, and they keep rounding errors from giving ranks different rates. */
const rounded = (rate: number): number => Number(rate.toPrecision(2));

const doubt = (logProb: number): number => -Math.expm1(logProb);
const logOdds = (logProb: number): number => logProb - Math.log(doubt(logProb) + CERTAIN);

const ownTokens = (sequences: readonly Trained[]): number => sum(sequences.map(({ positions }) => positions.length));

/** Gives the shift that the pending update would have at a rate. */
type ShiftAt = (rate: number) => Promise<number>;

/** Finds the rate that gives the target shift, starting from a rate whose shift is known. A shift grows about as the rate. */
async function search(shiftAt: ShiftAt, rate: number, shift: number): Promise<number> {
  for (let trial = 1; ; trial++) {
    const factor = Math.min(10, Math.max(0.1, TARGET_SHIFT / shift));
    rate = rounded(Math.min(RATES.most, rate * factor));
    if ((factor > 2 / 3 && factor < 3 / 2) || rate === RATES.most || trial === MOST_TRIALS) return rate;
    shift = await shiftAt(rate);
  }
}

export class AutoRate {
  /** The rate of the first update. It is unknown until a step has had something to learn from. */
  private peak: number | undefined;

  /** `progress` is the state that a checkpoint has stored. */
  constructor(
    private readonly model: Pick<TrainableModel, "learner" | "passes" | "ranks">,
    private readonly settings: Pick<Settings<"sft">, "seed" | "usePeft" | "loraDropout"> & { temperature?: number },
    private readonly notify: Notify,
    progress: JsonObject = {},
  ) {
    this.peak = validate(stored, progress, "The checkpoint").peakRate;
  }

  progress(): JsonObject {
    return this.peak === undefined ? {} : { peakRate: this.peak };
  }

  /**
   * Returns the rate for the gradient that the optimizer holds, or undefined if there has been nothing to learn from yet.
   * `trees` has this rank's sequences for each of the step's prompts, and `scheduled` is the schedule's share of the peak.
   */
  async choose(step: number, trees: readonly Trained[][], scheduled: number): Promise<number | undefined> {
    const { isEmpty, sample } = await this.sampleToCheck(step, trees);
    const { policy, optimizer } = this.model.learner;
    // bf16 rounds much of a first update away, so a search in it would find several times the right rate.
    const exact = policy.inFloat32();
    if (this.peak === undefined) {
      if (isEmpty) return undefined;
      const start = this.settings.usePeft ? RATES.lora : RATES.full;
      const shiftAt = await this.shiftsUnder(exact, trees);
      this.peak = await search(shiftAt, start, await shiftAt(start));
      this.notify(note(`The learning rate is ${this.peak.toExponential()}, from the effect of the first update.`));
      return scheduled * this.peak;
    }
    const rate = (scheduled * this.peak) / Math.sqrt(1 + optimizer.updates / DECAY_UPDATES);
    // The sample's shift is noisy, so all of the step's sequences decide whether the update leaps.
    const sampleShiftAt = sample && (await this.shiftsUnder(policy, sample));
    if (!sampleShiftAt || (await sampleShiftAt(rate)) <= LEAP_SHIFT) return rate;
    const shiftAt = await this.shiftsUnder(exact, trees);
    const shift = await shiftAt(rate);
    if (shift <= LEAP_SHIFT) return rate;
    const shorter = Math.min(rate, await search(shiftAt, rate, shift));
    // One odd batch should not slow the rest of the run as much as its own update.
    this.peak *= Math.sqrt(shorter / rate);
    const change = `${shorter.toExponential(1)} in place of ${rate.toExponential(1)}`;
    this.notify(note(`Step ${step} would have changed the model too much, so it took a learning rate of ${change}.`));
    return shorter;
  }

  /**
   * The shift of an update is the mean distance by which it moves a token's log-odds, over the tokens that are not certain.
   * A fairly sure token counts as much as an unsure one. A step may have only a few unsure tokens, and a mean over those
   * alone would say more about them than about the model. No weight is left changed.
   */
  private async shiftsUnder(model: Decoder, trees: readonly Trained[][]): Promise<ShiftAt> {
    const { learner, passes, ranks } = this.model;
    const { temperature = 1, loraDropout } = this.settings;
    const logProbs = (): Promise<[Trained, number[]][]> => passes.logProbsUnder(model, trees, temperature);
    // The training pass's log-probabilities serve, unless dropout or another arithmetic makes them differ.
    const recomputed = new Map(loraDropout > 0 || model !== learner.policy ? await logProbs() : []);
    return async (rate) => {
      const own = { moved: 0, tokens: 0 };
      for (const [sequence, after] of await learner.optimizer.preview(rate, logProbs)) {
        for (const [i, before] of must(recomputed.get(sequence) ?? sequence.current).entries()) {
          own.moved += Math.abs(logOdds(must(after[i])) - logOdds(before));
          own.tokens += doubt(before) / (doubt(before) + CERTAIN);
        }
      }
      // An update that makes a log-probability infinite or NaN has moved it as far as can be.
      const all = await ranks.gather({ ...own, moved: Number.isFinite(own.moved) ? own.moved : 1e30 });
      return sum(all.map(({ moved }) => moved)) / (1 + sum(all.map(({ tokens }) => tokens)));
    };
  }

  /**
   * Draws one thought with its answers, in the same way on any number of ranks. The larger a part of its step that is,
   * the fewer steps have a sample. A step whose gradient spikes always has one.
   */
  private async sampleToCheck(
    step: number,
    trees: readonly Trained[][],
  ): Promise<{ isEmpty: boolean; sample?: Trained[][] }> {
    const own = trees.flatMap((sequences, tree) =>
      [...new Set(sequences.map(({ thought }) => thought))].map((thought) => {
        const part = sequences.filter((sequence) => sequence.thought === thought);
        const order = keyedUniform(["check", this.settings.seed, step, tree, thought ?? 0]);
        return { tree, thought, order, prefix: must(part[0]?.positions[0]), tokens: ownTokens(part) };
      }),
    );
    const parts = (await this.model.ranks.gather(own)).flat().sort((a, b) => a.order - b.order);
    const [drawn] = parts;
    if (!drawn) return { isEmpty: true };
    const prefixes = new Map(parts.map(({ tree, prefix }) => [tree, prefix]));
    const share = (drawn.prefix + drawn.tokens) / sum([...prefixes.values(), ...parts.map(({ tokens }) => tokens)]);
    const isDue = step % Math.ceil(share / CHECKED_SHARE) === 0;
    if (!isDue && !this.model.learner.optimizer.gradientIsOver(SPIKE)) return { isEmpty: false };
    return { isEmpty: false, sample: [must(trees[drawn.tree]).filter(({ thought }) => thought === drawn.thought)] };
  }
}
