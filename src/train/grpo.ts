/**
 * One step of GRPO-MA (arXiv 2509.24494), from choosing the tree's shape to updating the weights. Plain GRPO is the same
 * step on trees of one level. docs/method.md has the formulas.
 */
import type { Settings } from "../config/schema.js";
import { rankOf } from "../engine/distributed/shares.js";
import type { Decoder } from "../model/decoder.js";
import { assignAdvantages } from "../objective/advantages.js";
import { policyLoss } from "../objective/loss.js";
import { type ShapeChooser, shapeChooser } from "../objective/shape/chooser.js";
import { type Term, termsOf } from "../objective/terms.js";
import { byTerm } from "../policy/micro-batches.js";
import type { Prompts, PromptTree } from "../rollout/responses.js";
import type { TreeShape } from "../rollout/sampler.js";
import { levelLimits, limitsOf } from "../rollout/stages.js";
import { leaves } from "../rollout/tree.js";
import type { TrainableModel } from "../setup/model.js";
import { must } from "../util/errors.js";
import type { Notify } from "../util/events.js";
import { type JsonObject, validate } from "../util/files.js";
import { type Metrics, mean, sum } from "../util/numbers.js";
import { warnOfFlatRollouts } from "./flat-groups.js";
import { checkedGap, type LogProbs } from "./grpo-gap.js";
import { lossMetrics, lossSums, treeLines, treeMetrics } from "./grpo-log.js";
import { type GrpoState, grpoState, type Rollout } from "./grpo-state.js";
import type { Method, StepRecord, Stopwatch } from "./method.js";
import { type Optimizer, PromptQueue } from "./schedule.js";
import type { TreeSource } from "./tree-sampling.js";
import { type Generation, type Order, TreeSupply, type Trees } from "./tree-supply.js";

export interface GrpoInputs extends TreeSource {
  settings: Settings<"train">;
  prompts: Prompts;
  notify: Notify;
}

/** A group is flat if all its answers have one reward, which leaves nothing to learn from. */
const isFlat = ({ tree }: PromptTree): boolean => leaves(tree).every((leaf) => leaf.advantage === 0);

export class Grpo implements Method {
  private readonly settings: Settings<"train">;
  private readonly state: GrpoState;
  private readonly queue: PromptQueue;
  private readonly shapes: ShapeChooser;
  private readonly supply: TreeSupply;
  /** The new trees of the latest step. A step that reused a rollout has none. */
  sampled: Trees = [];

  /** `progress` is the state that a checkpoint has stored. */
  constructor(
    private readonly inputs: GrpoInputs,
    private readonly model: TrainableModel,
    private readonly optimizer: Optimizer,
    progress: JsonObject = { tokens: 0, drawn: 0, flatRollouts: 0 },
  ) {
    this.settings = inputs.settings;
    this.state = validate(grpoState, progress, "The checkpoint");
    this.queue = new PromptQueue(inputs.prompts, inputs.settings.seed, this.state.drawn);
    this.shapes = shapeChooser(inputs.settings, this.state);
    this.supply = new TreeSupply(inputs, model, this.state, this);
  }

  async step(step: number, stopwatch: Stopwatch): Promise<StepRecord> {
    const { settings, state, model } = this;
    stopwatch.expect("sample", "score", "reference", ...(model.teacher ? ["teacher"] : []));

    // With `maxStaleness`, a server samples for the next steps while this one computes.
    await this.supply.sampleAhead(step, stopwatch);
    // Sample and score trees, unless an earlier step has left a rollout to train on again.
    const taken = state.rollout ? undefined : await this.supply.take(step, stopwatch);
    this.sampled = taken?.trees ?? [];
    // Make each thought and each answer a term of the loss, with its advantage and its weight.
    const rollout = state.rollout ?? { ...this.weighedTerms(this.sampled), metrics: this.observe(must(taken)) };
    const lines = await treeLines(step, this.sampled, settings.numIterations, this.inputs.chat, model.ranks);
    const terms = this.ownTerms(rollout);
    // Compute the log-probabilities of the reference and the teacher, if the loss has them, and then its gradient.
    await this.addLogProbs("reference", model.learner.reference, terms, stopwatch);
    await this.addLogProbs("teacher", model.teacher, terms, stopwatch);
    const { loss, present } = await this.backward(step, terms);
    const mismatch = await this.compareWithSampler(terms, present);
    // Each rollout serves `numIterations` steps.
    state.rollout = step % settings.numIterations === 0 ? undefined : { ...rollout, terms: await this.allTerms(terms) };
    // Update the weights. A learning rate of `auto` comes from what the update does to the terms that teach something.
    const teaching = terms.map((group) =>
      group.filter((term) => this.teaches(term)).map((term) => ({ ...term, current: present.get(term) })),
    );
    const update = await this.optimizer.step(step, teaching);

    return { metrics: { ...loss, ...mismatch, ...rollout.metrics, ...update, num_tokens: state.tokens }, ...lines };
  }

  /** Chooses the next prompts, and the shape [K, M]. That comes from the settings, or with `auto` from earlier rollouts. */
  order(step: number): Order {
    const { stepsPerGeneration, promptsPerStep } = this.settings;
    return { step, shape: this.shapes.shape(), prompts: this.queue.take(step, stepsPerGeneration * promptsPerStep) };
  }

  /** Samples a tree for each of the order's prompts, and resamples the flat ones. */
  async generate(order: Order, stopwatch: Stopwatch): Promise<Generation> {
    let trees = await this.scoredTrees(order, stopwatch);
    // As in DAPO, new prompts take the place of flat groups. By default there are no such rounds.
    for (let round = 0; round < this.settings.resampleRounds && trees.some(isFlat); round++) {
      const kept = trees.filter((tree) => !isFlat(tree));
      const prompts = this.queue.take(order.step, trees.length - kept.length);
      trees = [...kept, ...(await this.scoredTrees({ ...order, prompts }, stopwatch))];
    }
    return { trees, metrics: this.shapes.learn(trees, order.shape) };
  }

  /**
   * Gives each prompt K thoughts, each thought M answers, each answer a reward R, and every node an advantage:
   *
   *     thought i    (V_i − mean V) / (std V + 1e-4)     over the K thoughts, with V_i = mean_j R_ij
   *     answer ij    (R_ij − mean R) / (std R + 1e-4)    over all K·M answers
   */
  private async scoredTrees(order: Order, stopwatch: Stopwatch): Promise<Trees> {
    const trees = await this.supply.scored(order, stopwatch);
    for (const { tree } of trees) assignAdvantages(tree, this.settings);
    return trees;
  }

  /**
   * Makes each node a term of the loss. By default, with N prompts, each token of a node has the weight
   *
   *     thought    1 / (N·K · its tokens)
   *     answer     1 / (N·K·M · its tokens)
   *
   * These are shares of the whole step, so dividing it among micro-batches and ranks does not change the gradient.
   */
  private weighedTerms(sampled: Trees): Omit<Rollout, "metrics"> {
    const { settings } = this;
    const trees = sampled.map(({ tree }) => tree);
    const tokenLimits = (i: number): number[] => limitsOf(must(sampled[i]).prompt.task, settings);
    // A tree from earlier weights than these takes its `old` log-probabilities from the sampler.
    const terms = termsOf(trees, settings, tokenLimits, this.model.learner.optimizer.updates);
    // Without a KL term, a node that teaches nothing has no gradient of its own.
    const hasGradient = (term: Term): boolean => settings.beta > 0 || this.teaches(term);
    return {
      terms: terms.map((group) => group.filter(hasGradient)),
      prompts: sampled.map(({ prompt }) => prompt.position),
    };
  }

  private teaches(term: Term): boolean {
    return term.advantage !== 0 || this.model.teacher !== undefined;
  }

  /** Gives each term its log-probabilities under the teacher, or the reference, which is the policy as it stood before step 1. */
  private async addLogProbs(
    name: "reference" | "teacher",
    frozen: Decoder | undefined,
    terms: readonly Term[][],
    stopwatch: Stopwatch,
  ): Promise<void> {
    // The terms of a reused rollout have them already.
    if (!frozen || terms.flat().every((term) => term[name])) return;
    const found = await stopwatch.time(name, () =>
      this.model.passes.logProbsUnder(frozen, terms, this.settings.temperature),
    );
    for (const [term, logProbs] of found) term[name] = logProbs;
  }

  /**
   * Leaves the gradient of the loss on the weights. With r = exp(lp − lp_old) and d = lp_ref − lp, the loss is
   *
   *     Σ over tokens of  weight · ( −min(r·A, clip(r)·A) + beta·(exp(d) − d − 1) )
   *
   * A teacher adds lp_teacher − lp_old to each token's advantage A.
   * A token that several nodes share, such as a thought's under its M answers, goes through the model once.
   */
  private async backward(step: number, terms: readonly Term[][]): Promise<{ loss: Metrics; present: LogProbs }> {
    const { settings } = this;
    const { passes, ranks } = this.model;
    const depth = levelLimits(settings).length;
    const own = await passes.backward(step, terms, settings.temperature, (logProbs, batch) => {
      const result = policyLoss(logProbs, batch.terms, settings);
      return {
        loss: result.loss,
        tally: { sums: lossSums(result, batch, depth), logProbs: byTerm(batch, logProbs.numbers()) },
      };
    });
    const present = new Map(own.tallies.flatMap((tally) => tally.logProbs));
    // The policy of a rollout's first step is the old policy of its later ones.
    for (const [term, logProbs] of present) term.old ??= logProbs;
    const gaps = [...present].flatMap(([{ teacher = [] }, logProbs]) => teacher.map((lp, i) => must(logProbs[i]) - lp));
    const all = await ranks.gather({ tokens: own.tokens, sums: own.tallies.map((tally) => tally.sums), gaps });
    this.state.tokens += sum(all.map(({ tokens }) => tokens));
    const sums = all.flatMap((share) => share.sums);
    const toTeacher = this.model.teacher && { teacher_kl: mean(all.flatMap((share) => share.gaps)) };
    return { loss: { ...lossMetrics(sums, depth, settings.beta > 0), ...toTeacher }, present };
  }

  // That is the whole method. The rest serves the logs, a check of the sampler, several ranks and checkpoints.

  /** Gives a new rollout's metrics, and warns if there is nothing to learn from. */
  private observe({ trees, shape, metrics: chosen }: Generation & { shape: TreeShape }): Metrics {
    const { settings, state } = this;
    const metrics: Metrics = {
      ...treeMetrics(trees, shape, settings.siblingSampling),
      ...chosen,
      epoch: (this.queue.drawn - this.supply.waiting) / this.inputs.prompts.count,
    };
    state.flatRollouts = metrics.frac_reward_zero_std === 1 && !settings.teacher ? state.flatRollouts + 1 : 0;
    warnOfFlatRollouts(trees, state.flatRollouts, this.model.learner.optimizer.updates, this.inputs);
    return metrics;
  }

  /** Measures the gap between the sampler's log-probabilities and ours, and throws if rounding cannot explain it. */
  private compareWithSampler(terms: readonly Term[][], present: LogProbs): Promise<Metrics> {
    return checkedGap(terms, this.sampled.length > 0 ? present : undefined, this.settings, this.model);
  }

  /** Gives copies of the terms that this rank computes, with their images. */
  private ownTerms({ terms, prompts: positions }: Rollout): Term[][] {
    const [{ rank, size }, { prompts }] = [this.model.ranks, this.inputs];
    return terms.map((group, i) => {
      const own = group.filter(({ thought }) => rankOf(i, thought, terms.length, size) === rank);
      const views = own.length > 0 && prompts.largestView > 0 ? prompts.at(must(positions[i])).views : undefined;
      return own.map((term) => ({ ...term, views }));
    });
  }

  /** Gathers every rank's terms with their log-probabilities, so that any number of ranks can go on from a checkpoint. */
  private async allTerms(own: readonly Term[][]): Promise<Term[][]> {
    const all = await this.model.ranks.gather(own.map((group) => group.map(({ views: _, ...term }) => term)));
    return own.map((_, i) => all.flatMap((groups) => must(groups[i])).sort((a, b) => a.thought - b.thought));
  }

  progress(): JsonObject {
    return structuredClone({ ...this.state, drawn: this.queue.drawn });
  }
}
