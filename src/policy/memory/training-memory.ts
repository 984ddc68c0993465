/** What a training run needs: its weights, its optimizer, and the largest of its passes. */
import type { Settings } from "../../config/schema.js";
import type { Prompts } from "../../rollout/responses.js";
import type { TreeShape } from "../../rollout/sampler.js";
import { largest } from "../../util/numbers.js";
import type { LoraPlan } from "../lora-plan.js";
import type { BatchLimits } from "../micro-batches.js";
import { countOf, Estimates } from "./estimates.js";
import { allNeeds, bytesToHold, fusedLoraBytes, type Needs, type SamplingInputs, withoutFastPaths } from "./needs.js";
import { type PassSize, sizeAtMost, type Workload } from "./pass-size.js";
import type { Need } from "./refusal.js";
import { SamplingMemory } from "./sampling-memory.js";

/** On a CPU, products of 512 rows run at full speed, and those of 256 nearly so. */
const ENOUGH_ON_CPU = { enough: 512, enoughBelow: 256 };
/** The most tokens in a pass, where neither the user nor a GPU's memory gives another number. */
export const MICRO_BATCH_TOKENS = 4096;

export interface MemoryInputs extends SamplingInputs {
  settings: Settings<"sft">;
  lora: LoraPlan | undefined;
  teacher?: SamplingInputs["stored"];
  evalSets: readonly { prompts: Prompts }[];
}

export const sampledAtOnce = (settings: Settings<"sft"> & { stepsPerGeneration?: number }): number =>
  settings.promptsPerStep * (settings.stepsPerGeneration ?? 1);

/** The memory of a training run under one choice of settings, whatever the budget. */
export class TrainingMemory {
  readonly weights: number;
  readonly microBatch: BatchLimits;
  readonly worstPass: PassSize;
  readonly trees: SamplingMemory | undefined;
  readonly evaluations: { rows: number; sampling: SamplingMemory }[];
  readonly tower: number;
  readonly needs: Needs;
  /** The size of the trained weights in the type of the arithmetic, when every weight is trained. */
  readonly copiedBytes: number;
  /** What the largest step has to train on. */
  readonly step: Workload;

  /** `model` holds the number of the model's parameters, and their size when frozen. */
  constructor(
    private readonly bytes: Estimates,
    private readonly model: { parameters: number; frozenBytes: number; isNarrow: boolean },
    private readonly inputs: MemoryInputs,
    workload: Workload,
  ) {
    const { engine } = bytes;
    const { settings, lora, prompts } = inputs;
    // A trained parameter takes 16 bytes with its gradient and two moments. A starting adapter also has a frozen copy.
    const trained = lora
      ? lora.parameters * (16 + (lora.continues ? 4 : 0) + fusedLoraBytes(engine))
      : model.parameters * 16;
    this.weights = trained + (lora || workload.needsReference ? model.frozenBytes : 0);
    this.copiedBytes = lora || engine.kernels ? 0 : model.parameters * bytes.itemBytes;
    const sampling = (of: Prompts, shape?: TreeShape): SamplingMemory =>
      new SamplingMemory(bytes, of, settings, shape, this.copiedBytes);
    this.trees = workload.shape && sampling(prompts, workload.shape);
    this.evaluations = inputs.evalSets.map((set) => ({ rows: set.prompts.count, sampling: sampling(set.prompts) }));

    const most = settings.microBatchTokens ?? MICRO_BATCH_TOKENS;
    const { pathTokens, treeTokens } = this.trees ?? workload;
    this.step = { ...workload, pathTokens, treeTokens };
    this.microBatch = { most, ...(engine.device === "cpu" ? ENOUGH_ON_CPU : { enough: most }) };
    this.worstPass = sizeAtMost(engine, this.step, prompts.longest, settings.promptsPerStep, this.microBatch);
    this.tower = bytes.tower(prompts.largestView, settings.trainVisionTower ? "recomputed" : "frozen");

    const samplings = [this.trees ?? [], this.evaluations.map((set) => set.sampling)].flat();
    const passTokens = Math.max(this.worstPass.tokens, Math.min(most, this.worstPass.recomputed));
    const imageTokens = prompts.largestView > 0 ? sampledAtOnce(settings) * prompts.longest : 0;
    const held = [
      { bytes: this.weights, what: "the weights and the optimizer" },
      { bytes: bytes.features(imageTokens), what: "a step's images" },
    ];
    const passing = [
      { bytes: this.pass(this.worstPass, true), what: `a pass over ${passTokens} tokens` },
      { bytes: this.tower, what: "the vision tower" },
      ...samplings.map(({ need }) => need),
      ...this.otherPasses(this.worstPass),
    ];
    if (inputs.teacher) {
      const adapter = 4 * countOf(inputs.teacher.adapter?.tensors.values() ?? []);
      held.push({ bytes: bytesToHold(withoutFastPaths(engine), inputs.teacher) + adapter, what: "the teacher" });
    }
    const longest = largest([pathTokens, ...samplings.map((each) => each.pathTokens)]);
    this.needs = allNeeds(bytes, inputs, { held, passing }, longest);
  }

  /** The passes with no gradient that run on the same micro-batches. */
  private otherPasses(size: PassSize): Need[] {
    const { settings, lora, teacher } = this.inputs;
    const needs: Need[] = [];
    if (settings.learningRate === "auto") {
      // The trained weights are copied while an update is tried out.
      const copy = 4 * (lora?.parameters ?? this.model.parameters);
      needs.push({ bytes: copy + this.pass(size, true), what: "trying an update" });
    }
    if (teacher) {
      const bytes = new Estimates(withoutFastPaths(this.bytes.engine), teacher.files.architecture);
      needs.push({ bytes: bytes.pass(size, this.microBatch.most, 1, true), what: "the teacher's pass" });
    }
    return needs;
  }

  /** Returns the bytes of passes over this many tokens at once, with none recomputed. No sequence may be longer. */
  storing(tokens: number): number {
    const { settings, prompts } = this.inputs;
    const step = { ...this.step, treeTokens: Math.min(tokens, this.step.treeTokens) };
    const limits = { most: tokens, enough: tokens };
    const size = sizeAtMost(this.bytes.engine, step, prompts.longest, settings.promptsPerStep, limits);
    return largest([this.pass(size, false), ...this.otherPasses(size).map((need) => need.bytes)]);
  }

  pass(size: PassSize, recompute: boolean): number {
    const { bytes, inputs } = this;
    // Autograd would save the widened copy of each weight, and there is no room for those.
    if (this.model.isNarrow && !recompute) return Infinity;
    // In bf16, autograd saves the cast copy of each trained weight.
    const casts = recompute || bytes.itemBytes === 4 ? 0 : this.copiedBytes;
    return casts + bytes.pass(size, this.microBatch.most, inputs.lora?.rank ?? 0, recompute);
  }
}
