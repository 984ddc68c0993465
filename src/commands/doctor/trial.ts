/** What `doctor` does with the built-in tiny model: two steps of training beside the CPU, and a timing. */
import { parseSettings } from "../../config/options.js";
import type { Engine } from "../../engine/runtime/engine.js";
import { Owner } from "../../engine/tensor/scope.js";
import type { Tensor } from "../../engine/tensor/tensor.js";
import { Decoder } from "../../model/decoder.js";
import { adapterTensors } from "../../model/hub/adapter.js";
import { AdamW } from "../../model/nn/adamw.js";
import { mapAdapter } from "../../model/nn/lora.js";
import { randomModel } from "../../model/random-model.js";
import { assignAdvantages } from "../../objective/advantages.js";
import { policyLoss } from "../../objective/loss.js";
import { type Term, termsOf } from "../../objective/terms.js";
import { microBatches } from "../../policy/micro-batches.js";
import { backwardPass, logProbsOf } from "../../policy/passes.js";
import { sampleTrees } from "../../rollout/local-sampler.js";
import { leaves, type Tree } from "../../rollout/tree.js";
import { must } from "../../util/errors.js";
import { mean, range, sum } from "../../util/numbers.js";
import { keyedUniform } from "../../util/random.js";

/** The attention heads of Qwen2.5-3B. */
export const HEADS = { kvHeads: 2, headDim: 128 };
/** With a large epsilon, Adam's update follows the gradient and not only its signs, which rounding can flip. */
const SETTINGS = parseSettings("train", { model: "tiny", beta: 0, adamEpsilon: 1 }, ["out"]);
const VOCABULARY = { tokenizer: { encode: () => [], decode: () => "" }, stopIds: [], bannedIds: [] };
const [THOUGHTS, ANSWERS, PROMPT_TOKENS, ANSWER_TOKENS] = [4, 4, 24, 4];
const WHOLE = { most: Infinity, enough: Infinity };

class TinyTrainer implements Disposable {
  readonly model: Decoder;
  private readonly owner = new Owner();
  private readonly trained: Map<string, Tensor>;
  private readonly optimizer: AdamW;
  private readonly start: number[];

  constructor(engine: Engine) {
    const { architecture, weights, adapter } = randomModel(engine, HEADS, this.owner);
    const leaves = this.owner.keep(() => mapAdapter(must(adapter), (matrix) => matrix.leaf()));
    this.model = new Decoder(engine, architecture, weights, leaves);
    this.trained = adapterTensors(leaves);
    this.optimizer = new AdamW(this.trained, SETTINGS);
    this.start = this.weights();
  }

  private weights(): number[] {
    return [...this.trained.values()].flatMap((matrix) => matrix.numbers());
  }

  /** What the steps so far have added to the adapter. */
  change(): number[] {
    return this.weights().map((value, i) => value - must(this.start[i]));
  }

  async sample(step: number, thoughtTokens: number, signal?: AbortSignal): Promise<Tree> {
    const { model } = this;
    const tokens = range(PROMPT_TOKENS).map((i) => (i * i + step) % model.architecture.vocabSize);
    const stages = [
      { branches: THOUGHTS, limit: thoughtTokens },
      { branches: ANSWERS, limit: ANSWER_TOKENS },
    ];
    const memory = { cachedTokens: 0, rows: 0, prefillTokens: PROMPT_TOKENS };
    const sampling = { model, chat: VOCABULARY, memory, temperature: 1, topK: 0, topP: 1, signal };
    const [tree] = await sampleTrees(sampling, [{ tokens, started: "", stages, key: ["doctor", step] }]);
    for (const [i, leaf] of leaves(must(tree)).entries()) leaf.reward = keyedUniform(["doctor", step, i]);
    assignAdvantages(must(tree), SETTINGS);
    return must(tree);
  }

  /** Takes one optimizer step, with one backward pass for each group of terms. */
  step(groups: readonly Term[][]): void {
    for (const batch of groups.flatMap((group) => microBatches([group], WHOLE))) {
      const loss = (logProbs: Tensor, { terms }: { terms: Term[] }): Tensor =>
        policyLoss(logProbs, terms, SETTINGS).loss;
      backwardPass(this.model, batch, { temperature: 1, recompute: false }, loss);
    }
    this.optimizer.step(1);
  }

  [Symbol.dispose](): void {
    this.optimizer[Symbol.dispose]();
    this.owner[Symbol.dispose]();
  }
}

const termsIn = (tree: Tree): Term[] => termsOf([tree], SETTINGS, [1, 1]).flat();

export interface Disagreement {
  /** The mean distance of the sampler's log-probabilities from the CPU's. */
  logProbs: number;
  /** The distance of the change in the weights from the CPU's, as a share of that change's norm. */
  update: number;
}

/** The CPU takes the same steps in fp32 and stock operators, and reads each response alone and not as a tree. */
export async function trainBesideCpu(engine: Engine, signal?: AbortSignal): Promise<Disagreement> {
  using ours = new TinyTrainer(engine);
  using cpu = new TinyTrainer({ device: "cpu", dtype: "float32", kernels: false, memoryBudget: engine.memoryBudget });
  const gaps: number[] = [];
  for (const step of [1, 2]) {
    const tree = await ours.sample(step, 8, signal);
    const terms = termsIn(tree);
    const sampled = tree.children.flatMap((thought) => [thought, ...leaves(thought)]).flatMap((node) => node.logprobs);
    const wanted = logProbsOf(cpu.model, must(microBatches([terms], WHOLE)[0]), 1);
    gaps.push(...wanted.map((value, i) => Math.abs(value - must(sampled[i]))));
    ours.step([terms]);
    cpu.step(terms.map((term) => [term]));
  }
  const norm = (values: number[]): number => Math.sqrt(sum(values.map((value) => value ** 2)));
  const wanted = cpu.change();
  return {
    logProbs: mean(gaps),
    update: norm(ours.change().map((value, i) => value - must(wanted[i]))) / norm(wanted),
  };
}

/** Measures how many sampled tokens a second are produced by sampling, and consumed by the update. */
export async function tokenRates(
  engine: Engine,
  signal?: AbortSignal,
): Promise<Record<"sampling" | "training", number>> {
  const thoughtTokens = 64;
  const tokens = THOUGHTS * (thoughtTokens + ANSWERS * ANSWER_TOKENS);
  using trainer = new TinyTrainer(engine);
  const start = performance.now();
  const tree = await trainer.sample(1, thoughtTokens, signal);
  const sampled = performance.now();
  // The optimizer reads the gradient's norm, and so waits for the device.
  trainer.step([termsIn(tree)]);
  return { sampling: (1000 * tokens) / (sampled - start), training: (1000 * tokens) / (performance.now() - sampled) };
}
