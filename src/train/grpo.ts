/**
 * One step of GRPO-MA (arXiv 2509.24494), from choosing the tree's shape to updating the weights. Plain GRPO is the same
 * step on trees of one level. docs/method.md has the formulas.
 */
import type { Settings } from "../config/schema.js";
import { rankOf } from "../engine/distributed/shares.js";
import { assignAdvantages } from "../objective/advantages.js";
import { policyLoss } from "../objective/loss.js";
import { MEAN_GAP } from "../objective/mismatch.js";
import { type ShapeChooser, shapeChooser } from "../objective/shape/chooser.js";
import { type Term, termsOf } from "../objective/terms.js";
import { byTerm } from "../policy/micro-batches.js";
import type { Prompts, PromptTree } from "../rollout/responses.js";
import type { TreeShape } from "../rollout/sampler.js";
import { levelLimits, limitsOf } from "../rollout/stages.js";
import { leaves } from "../rollout/tree.js";
import type { TrainableModel } from "../setup/model.js";
import { must } from "../util/errors.js";
import { type Notify, warning } from "../util/events.js";
import { type JsonObject, validate } from "../util/files.js";
import { type Metrics, sum } from "../util/numbers.js";
import {
  FLAT_ROLLOUTS,
  flatWarning,
  lossMetrics,
  lossSums,
  mismatchOverRanks,
  treeLines,
  treeMetrics,
} from "./grpo-log.js";
import { type GrpoState, grpoState, type Rollout } from "./grpo-state.js";
import type { Method, StepRecord, Stopwatch } from "./method.js";
import { type Optimizer, PromptQueue, type QueuedPrompt } from "./schedule.js";
import { TreeSampler, type TreeSource } from "./tree-sampling.js";

export interface GrpoInputs extends TreeSource {
  settings: Settings<"train">;
  prompts: Prompts;
  notify: Notify;
}

type Trees = PromptTree<QueuedPrompt>[];

/** A group is flat if all its answers have one reward, which leaves nothing to learn from. */
const isFlat = ({ tree }: PromptTree): boolean => leaves(tree).every((leaf) => leaf.advantage === 0);

export class Grpo implements Method {
  private readonly state: GrpoState;
  private readonly queue: PromptQueue;
  private readonly shapes: ShapeChooser;
  private readonly trees: TreeSampler;
  /** The trees that the latest step sampled. A step that reused a rollout has none. */
  sampled: Trees = [];

  /** `progress` is what a checkpoint has stored. */
  constructor(
    private readonly inputs: GrpoInputs,
    private readonly model: TrainableModel,
    private readonly optimizer: Optimizer,
    progress: JsonObject = { tokens: 0, drawn: 0, flatRollouts: 0 },
  ) {
    this.state = validate(grpoState, progress, "The checkpoint");
    this.queue = new PromptQueue(inputs.prompts, inputs.settings.seed, this.state.drawn);
    this.shapes = shapeChooser(inputs.settings, this.state);
    this.trees = new TreeSampler(inputs, model);
  }

  async step(step: number, stopwatch: Stopwatch): Promise<StepRecord> {
    const { state, model } = this;
    const { settings, chat } = this.inputs;
    stopwatch.expect("sample", "score", "reference");

    // With --num-iterations above 1, a rollout serves several steps.
    this.sampled = state.rollout ? [] : await this.sampleTrees(step, stopwatch);
    const rollout = state.rollout ?? this.rolloutOf(this.sampled);
    const lines = await treeLines(
      step,
      this.sampled,
      settings.numIterations,
      model.ranks.rank === 0 ? chat : undefined,
    );
    const terms = this.ownTerms(rollout);

    if (settings.beta > 0) await stopwatch.time("reference", () => this.addReference(terms));
    const loss = await this.backward(step, terms);
    const isReused = step % settings.numIterations !== 0;
    state.rollout = isReused ? { ...rollout, terms: await this.allTerms(terms) } : undefined;
    const mismatch = settings.useVllm ? await mismatchOverRanks(terms, settings, model.ranks) : {};
    await model.vllm?.checkModel(mismatch[MEAN_GAP] ?? 0, terms.flat(), model);
    const update = await this.optimizer.step(step);

    return { metrics: { ...loss, ...mismatch, ...rollout.metrics, ...update, num_tokens: state.tokens }, ...lines };
  }

  /** Samples a tree for each of the step's prompts. Flat groups give way to new prompts, for so many rounds. */
  private async sampleTrees(step: number, stopwatch: Stopwatch): Promise<Trees> {
    const { promptsPerStep, resampleRounds } = this.inputs.settings;
    // K and M come from the settings, or `auto` chooses them from the earlier rollouts.
    const shape = this.shapes.shape();
    let trees = await this.scoredTrees(this.queue.take(step, promptsPerStep), shape, step, stopwatch);
    for (let round = 0; round < resampleRounds && trees.some(isFlat); round++) {
      const kept = trees.filter((tree) => !isFlat(tree));
      const prompts = this.queue.take(step, promptsPerStep - kept.length);
      trees = [...kept, ...(await this.scoredTrees(prompts, shape, step, stopwatch))];
    }
    this.state.drawn = this.queue.drawn;
    return trees;
  }

  private async scoredTrees(
    prompts: QueuedPrompt[],
    shape: TreeShape,
    step: number,
    stopwatch: Stopwatch,
  ): Promise<Trees> {
    // Each prompt gets K thoughts, and each thought M answers.
    const parts = await stopwatch.time("sample", () => this.trees.sample(prompts, shape));
    // Each answer gets a reward.
    await stopwatch.time("score", () => this.trees.score(parts, step));
    // Waiting for the other ranks' parts counts as sampling, since that is mostly what they are still doing.
    const trees = await stopwatch.time("sample", () => this.trees.gather(parts));
    // A thought's value is its answers' mean reward. Thoughts are compared with thoughts, and answers with answers.
    for (const { tree } of trees) assignAdvantages(tree, this.inputs.settings);
    return trees;
  }

  /** Makes each node a term of the loss. A term's weight is its share of the whole step, however that is divided later. */
  private rolloutOf(sampled: Trees): Rollout {
    const { settings, prompts, notify } = this.inputs;
    const { state } = this;
    const trees = sampled.map(({ tree }) => tree);
    const tokenLimits = (i: number): number[] => limitsOf(must(sampled[i]).prompt.task, settings);
    const terms = termsOf(trees, settings, tokenLimits, this.model.learner.optimizer.updates);
    // Without a KL term, a node with no advantage has no gradient of its own.
    const hasGradient = (term: Term): boolean => settings.beta > 0 || term.advantage !== 0;

    const metrics: Metrics = {
      ...treeMetrics(sampled, this.shapes.shape(), settings.siblingSampling),
      ...this.shapes.learn(sampled),
      epoch: state.drawn / prompts.count,
    };
    state.flatRollouts = metrics.frac_reward_zero_std === 1 ? state.flatRollouts + 1 : 0;
    if (state.flatRollouts === FLAT_ROLLOUTS) notify(warning(flatWarning(metrics, settings)));
    const positions = sampled.map(({ prompt }) => prompt.position);
    return { terms: terms.map((group) => group.filter(hasGradient)), metrics, prompts: positions };
  }

  /** Gives each term the reference's log-probabilities, for the KL term. Those of a reused rollout have them already. */
  private async addReference(terms: readonly Term[][]): Promise<void> {
    if (terms.flat().every((term) => term.reference)) return;
    const { passes, learner } = this.model;
    const found = await passes.logProbsUnder(must(learner.reference), terms, this.inputs.settings.temperature);
    for (const [term, logProbs] of found) term.reference = logProbs;
  }

  /** Leaves the gradient of the clipped objective and its KL term on the weights. A shared token is computed once. */
  private async backward(step: number, terms: readonly Term[][]): Promise<Metrics> {
    const { settings } = this.inputs;
    const { passes, ranks } = this.model;
    const depth = levelLimits(settings).length;
    const own = await passes.backward(step, terms, settings.temperature, (logProbs, batch) => {
      const result = policyLoss(logProbs, batch.terms, settings);
      return {
        loss: result.loss,
        tally: { sums: lossSums(result, batch, depth), logProbs: byTerm(batch, logProbs.numbers()) },
      };
    });
    // The policy of a rollout's first step is the old policy of its later ones.
    for (const [term, logProbs] of own.tallies.flatMap((tally) => tally.logProbs)) term.old ??= logProbs;
    const all = await ranks.gather({ tokens: own.tokens, sums: own.tallies.map((tally) => tally.sums) });
    this.state.tokens += sum(all.map(({ tokens }) => tokens));
    return lossMetrics(
      all.flatMap(({ sums }) => sums),
      depth,
      settings.beta > 0,
    );
  }

  /** Copies of the terms that this rank computes, with their images. */
  private ownTerms({ terms, prompts: positions }: Rollout): Term[][] {
    const [{ rank, size }, { prompts }] = [this.model.ranks, this.inputs];
    return terms.map((group, i) => {
      const own = group.filter(({ thought }) => rankOf(i, thought, terms.length, size) === rank);
      const views = own.length > 0 && prompts.largestView > 0 ? prompts.at(must(positions[i])).views : undefined;
      return own.map((term) => ({ ...term, views }));
    });
  }

  /** Every rank's terms with their log-probabilities, so that any number of ranks can go on from a checkpoint. */
  private async allTerms(own: readonly Term[][]): Promise<Term[][]> {
    const all = await this.model.ranks.gather(own.map((group) => group.map(({ views: _, ...term }) => term)));
    return own.map((_, i) => all.flatMap((groups) => must(groups[i])).sort((a, b) => a.thought - b.thought));
  }

  progress(): JsonObject {
    return structuredClone(this.state);
  }
}
