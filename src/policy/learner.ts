/** The tensors of a run: the policy, its reference and the optimizer, and their checkpoints. */
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Settings } from "../config/schema.js";
import type { Engine } from "../engine/runtime/engine.js";
import type { Owner } from "../engine/tensor/scope.js";
import type { Tensor } from "../engine/tensor/tensor.js";
import { type Architecture, denseWeights } from "../model/architecture.js";
import { Decoder } from "../model/decoder.js";
import { ADAPTER_WEIGHTS, adapterTensors, loadAdapter, writeAdapter } from "../model/hub/adapter.js";
import { loadWeights, type ModelFiles, WEIGHTS_FILE, writeModel } from "../model/hub/model.js";
import { checkTensors, listTensors, readInto, readTensor, writeTensors } from "../model/hub/safetensors.js";
import { unstacked } from "../model/hub/stacked-experts.js";
import { AdamW } from "../model/nn/adamw.js";
import { type Adapter, mapAdapter, newAdapter } from "../model/nn/lora.js";
import type { Checkpoint } from "../run/checkpoints.js";
import { OPTIMIZER_FILE, REFERENCE_FILE } from "../run/format.js";
import { must } from "../util/errors.js";
import { keyedInteger } from "../util/random.js";
import type { StoredModel } from "./load.js";
import type { LoraPlan } from "./lora-plan.js";

export interface Learner {
  policy: Decoder;
  /** The policy as it stood before step 1. Absent if the loss has no KL term. */
  reference: Decoder | undefined;
  /** The trained tensors, which are fp32 autograd leaves, under their stored names. */
  trained: Map<string, Tensor>;
  optimizer: AdamW;
  save(folder: string): void;
  restore(checkpoint: Checkpoint): void;
}

export interface LearnerPlan {
  engine: Engine;
  stored: StoredModel;
  /** Undefined in full fine-tuning. */
  lora: LoraPlan | undefined;
  needsReference: boolean;
  settings: Settings<"sft">;
}

/** Fills `tensors` from a file, which must hold exactly the `expected` weights. */
function loadInto(
  tensors: ReadonlyMap<string, Tensor>,
  path: string,
  expected: ReadonlyMap<string, { shape: readonly number[] }> = tensors,
  { rename, unused }: Pick<Architecture, "rename" | "unused"> = {},
): void {
  const used = unstacked([...listTensors(path)]).filter(([name]) => !unused?.test(name));
  const stored = new Map(used.map(([name, entry]) => [rename?.(name) ?? name, entry]));
  checkTensors(stored, new Map(Array.from(expected, ([name, { shape }]) => [name, shape])), path);
  for (const [name, tensor] of tensors) readInto(tensor, name, must(stored.get(name)));
}

function startingAdapter({ engine, stored, lora, settings }: LearnerPlan): Adapter {
  if (stored.adapter) return loadAdapter(stored.adapter, engine.device);
  const { shapes, rank, alpha } = must(lora);
  return newAdapter(shapes, { rank, alpha, seed: keyedInteger(["lora", settings.seed]), device: engine.device });
}

/** Loads a run's tensors. `owner` gets the weights, and the caller disposes of the optimizer. */
export function createLearner(plan: LearnerPlan, owner: Owner): Learner {
  const { engine, stored, lora, needsReference, settings } = plan;
  const { files } = stored;
  const tower = files.architecture.vision?.modules.shapes;
  const learns = (name: string): boolean => !lora && (settings.trainVisionTower || !tower?.has(name));
  const frozenWeights = new Map([...stored.weights].filter(([name]) => needsReference || !learns(name)));
  const base = owner.keep(() => loadWeights(engine, frozenWeights));
  const adapter =
    lora &&
    owner.keep(() =>
      mapAdapter(startingAdapter(plan), (matrix, module) => (lora.shapes.has(module) ? matrix.leaf() : matrix)),
    );
  // A new adapter changes nothing, so the base model alone is then the reference.
  const frozen =
    adapter && lora.continues && needsReference
      ? owner.keep(() => mapAdapter(adapter, (matrix) => matrix.detach().on(engine.device, "float32", true)))
      : undefined;
  const leaves = owner.keep(() =>
    [...stored.weights]
      .filter(([name]) => learns(name))
      .map(([name, entry]) => [name, readTensor(name, entry, "float32", engine.device).leaf()] as const),
  );
  const trained = new Map(adapter ? [...adapterTensors(adapter)].filter(([, matrix]) => matrix.requiresGrad) : leaves);
  const policy = new Decoder(
    engine,
    files.architecture,
    { ...base, ...denseWeights(files.architecture, leaves) },
    adapter,
  );
  // A checkpoint copies the weights that no pass reads, such as an idle tower's, unless the model's files are gone.
  const atHand = (): ModelFiles["listed"] =>
    files.listed?.filter(([name, { path }]) => !files.architecture.unused?.test(name) || existsSync(path));
  const optimizer = new AdamW(trained, settings);
  return {
    policy,
    reference: needsReference ? new Decoder(engine, files.architecture, base, frozen) : undefined,
    trained,
    optimizer,
    save(folder) {
      if (adapter) writeAdapter(folder, adapter, files, settings.loraDropout);
      else writeModel(folder, { ...files, listed: atHand() }, policy, "float32");
      for (const [name, content] of files.adapterFiles) writeFileSync(join(folder, name), content, { flush: true });
      if (frozen) writeTensors(join(folder, REFERENCE_FILE), adapterTensors(frozen));
      writeTensors(join(folder, OPTIMIZER_FILE), optimizer.state());
    },
    restore({ folder, state }) {
      if (adapter) loadInto(adapterTensors(adapter), join(folder, ADAPTER_WEIGHTS));
      else loadInto(trained, join(folder, WEIGHTS_FILE), stored.weights, files.architecture);
      if (frozen) loadInto(adapterTensors(frozen), join(folder, REFERENCE_FILE));
      loadInto(optimizer.state(), join(folder, OPTIMIZER_FILE));
      optimizer.updates = state.optimizerUpdates;
    },
  };
}
