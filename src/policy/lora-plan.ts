import { flagName } from "../config/resolve.js";
import type { Settings } from "../config/schema.js";
import { isTarget } from "../hub/adapter.js";
import { adaptableShapes } from "../models/architecture.js";
import type { LinearShapes } from "../nn/modules.js";
import { UserError } from "../util/errors.js";
import { sum } from "../util/numbers.js";
import type { StoredPolicy } from "./load.js";

const DEFAULT_RANK = 64;

export interface LoraPlan {
  rank: number;
  alpha: number;
  shapes: LinearShapes;
  parameters: number;
  /** Whether the run began from a trained adapter. */
  continues: boolean;
}

/** Which layers get LoRA and at what size; undefined for full fine-tuning. A starting adapter decides all of it. */
export function planLora(settings: Settings<"sft">, { files, adapter }: StoredPolicy): LoraPlan | undefined {
  const { architecture } = files;
  if (settings.trainVisionTower && !architecture.vision)
    throw new UserError("--train-vision-tower needs a vision model.");
  if (!settings.usePeft) {
    if (adapter) throw new UserError("Full fine-tuning cannot start from an adapter. Merge it with export first.");
    return undefined;
  }
  const all = [...(settings.trainVisionTower ? adaptableShapes(architecture) : architecture.modules.linears)];
  const targets = settings.loraTargetModules?.includes("all-linear") ? undefined : settings.loraTargetModules;
  const idle = targets?.find((target) => !all.some(([module]) => isTarget(module, target)));
  if (idle) throw new UserError(`--lora-target-modules: "${idle}" matches no linear layer of the model's blocks.`);
  const named = all.filter(([module]) => targets?.some((target) => isTarget(module, target)) ?? true);
  const shapes = new Map(adapter ? all.filter(([module]) => adapter.modules.includes(module)) : named);
  if (
    settings.trainVisionTower &&
    ![...shapes.keys()].some((module) => architecture.vision?.modules.linears.has(module))
  ) {
    const cause = adapter
      ? "the starting adapter has no layer there. Merge it with export first"
      : "--lora-target-modules names no layer there";
    throw new UserError(`--train-vision-tower would train nothing in the tower: ${cause}.`);
  }
  if (shapes.size === 0) throw new UserError("The starting adapter covers the tower only. Pass --train-vision-tower.");
  const rank = adapter?.rank ?? settings.loraR ?? DEFAULT_RANK;
  const alpha = adapter?.alpha ?? settings.loraAlpha ?? 2 * rank;
  const agrees = {
    loraR: (settings.loraR ?? rank) === rank,
    loraAlpha: (settings.loraAlpha ?? alpha) === alpha,
    loraTargetModules: !targets || String(named.map(([module]) => module)) === String([...shapes.keys()]),
  };
  const [conflict] = Object.entries(agrees).find(([, same]) => !same) ?? [];
  if (conflict) {
    throw new UserError(
      `${flagName(conflict)} differs from the starting adapter's (rank ${rank}, alpha ${alpha}). Leave it out.`,
    );
  }
  const parameters = rank * sum([...shapes.values()].flat());
  return { rank, alpha, shapes, parameters, continues: settings.adapter !== undefined };
}
