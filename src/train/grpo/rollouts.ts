/** Which trees a step trains on: it chooses prompts and shape, replaces flat groups, and reuses a rollout. */
import { type Metrics, rolloutMetrics } from "../../objective/diagnostics.js";
import { varianceShare } from "../../objective/shape/company.js";
import { type Term, termsOf } from "../../objective/terms.js";
import { rewardGroup, varianceComponents } from "../../objective/variance/components.js";
import type { Vocabulary } from "../../rollout/branches.js";
import type { PromptTree } from "../../rollout/responses.js";
import type { TreeShape } from "../../rollout/sampler.js";
import { limitsOf } from "../../rollout/stages.js";
import { leaves, levels } from "../../rollout/tree.js";
import type { Inputs } from "../../setup/read-inputs.js";
import type { StepRecord } from "../method.js";
import { exampleOf, isShown } from "./examples.js";
import { FLAT_STEPS, flatWarning } from "./flat-rewards.js";
import type { GrpoState, Rollout } from "./grpo-state.js";
import { PromptQueue, type QueuedPrompt } from "./prompt-queue.js";
import { type ShapeChooser, shapeChooser } from "./shape-chooser.js";

export type RolloutInputs = Pick<Inputs<"train">, "settings" | "prompts" | "notify"> & { chat: Vocabulary };
type RolloutTree = PromptTree<QueuedPrompt>;
/** Gives each prompt's tree, with its rewards and advantages. */
type RollOut = (prompts: QueuedPrompt[], shape: TreeShape) => Promise<RolloutTree[]>;

const isFlat = ({ tree }: PromptTree): boolean => leaves(tree).every((leaf) => leaf.advantage === 0);

export class Rollouts {
  /** The latest step's lines for the logs. A step that reused a rollout has none. */
  lines: Omit<StepRecord, "metrics"> = {};
  private readonly queue: PromptQueue;
  private readonly shapes: ShapeChooser;

  /** It keeps `state` up to date. */
  constructor(
    private readonly inputs: RolloutInputs,
    private readonly state: GrpoState,
    private readonly isFirstRank: boolean,
  ) {
    this.queue = new PromptQueue(inputs.prompts, inputs.settings.seed, state.drawn);
    this.shapes = shapeChooser(inputs.settings, state);
  }

  /** The rollout that still has steps to serve, or else a new one. */
  async forStep(step: number, rollOut: RollOut): Promise<Rollout> {
    const { state } = this;
    const sampled = state.rollout ? [] : await this.sample(step, rollOut);
    const rollout = state.rollout ?? this.rolloutOf(sampled);
    this.lines = await this.linesOf(step, sampled);
    state.rollout = step % this.inputs.settings.numIterations === 0 ? undefined : rollout;
    return rollout;
  }

  /** Flat groups are replaced with new prompts for as many rounds as the settings allow; those left then stay. */
  private async sample(step: number, rollOut: RollOut): Promise<RolloutTree[]> {
    const { promptsPerStep, resampleRounds } = this.inputs.settings;
    const shape = this.shapes.shape();
    let trees = await rollOut(this.queue.take(step, promptsPerStep), shape);
    for (let round = 0; round < resampleRounds && trees.some(isFlat); round++) {
      const kept = trees.filter((tree) => !isFlat(tree));
      trees = [...kept, ...(await rollOut(this.queue.take(step, promptsPerStep - kept.length), shape))];
    }
    this.state.drawn = this.queue.drawn;
    return trees;
  }

  private async linesOf(step: number, sampled: readonly RolloutTree[]): Promise<Omit<StepRecord, "metrics">> {
    const { settings, chat } = this.inputs;
    const [first] = sampled;
    const shows = first && this.isFirstRank && isShown(Math.ceil(step / settings.numIterations));
    return {
      rollouts: sampled.map(({ prompt, tree }) => ({ step, row: prompt.index, frame: prompt.frame, tree })),
      examples: shows ? [await exampleOf(step, first, chat)] : [],
    };
  }

  private rolloutOf(sampled: readonly RolloutTree[]): Rollout {
    const { settings, prompts, notify } = this.inputs;
    const { state } = this;
    const trees = sampled.map(({ tree }) => tree);
    const sections = sampled.map(({ prompt }) => prompt.task.sections);
    const [thoughts = 1, answers = 1] = this.shapes.shape().map((siblings, level) => {
      const nodes = trees.flatMap((tree) => levels(tree)[level] ?? []);
      return varianceShare(nodes, siblings, settings.siblingSampling);
    });
    const variance = varianceComponents(trees.map(rewardGroup), { thoughts, answers });
    const metrics: Metrics = {
      ...rolloutMetrics(trees, sections),
      ...(variance && { "variance/between": variance.between, "variance/within": variance.within }),
      ...this.shapes.learn(sampled),
      epoch: state.drawn / prompts.count,
    };
    state.flatRollouts = metrics.frac_reward_zero_std === 1 ? state.flatRollouts + 1 : 0;
    if (state.flatRollouts === FLAT_STEPS) notify({ type: "warning", message: flatWarning(metrics, settings) });

    // Without a KL term, a node with no advantage has no gradient of its own.
    const hasGradient = (term: Term): boolean => settings.beta > 0 || term.advantage !== 0;
    const terms = termsOf(trees, settings, limitsOf(prompts, settings)).map((group) => group.filter(hasGradient));
    return { terms, metrics, prompts: sampled.map(({ prompt }) => prompt.position) };
  }
}
