import type { Settings } from "../config/schema.js";
import { adaptableShapes, HEAD_MODULE } from "../model/architecture.js";
import { isTarget } from "../model/hub/adapter.js";
import type { LinearShapes } from "../model/nn/modules.js";
import { UserError } from "../util/errors.js";
import { sum } from "../util/numbers.js";
import { option, phrase } from "../util/phrase.js";
import type { StoredModel } from "./load.js";

const DEFAULT_RANK = 16;

export interface LoraPlan {
  rank: number;
  alpha: number;
  shapes: LinearShapes;
  parameters: number;
  /** Whether the run began from a trained adapter. */
  continues: boolean;
}

/** Which layers get LoRA and at what size; undefined for full fine-tuning. A starting adapter decides all of it. */
export function planLora(
  settings: Settings<"sft">,
  { files, adapter }: Pick<StoredModel, "files" | "adapter">,
): LoraPlan | undefined {
  const { architecture } = files;
  if (settings.trainVisionTower && !architecture.vision)
    throw new UserError(phrase`${option("trainVisionTower")} needs a vision model.`);
  if (!settings.usePeft) {
    if (adapter) throw new UserError("Full fine-tuning cannot start from an adapter. Merge it with export first.");
    return undefined;
  }
  const inTower = (module: string): boolean => architecture.vision?.modules.linears.has(module) ?? false;
  const all = [...adaptableShapes(architecture)].filter(([module]) => settings.trainVisionTower || !inTower(module));
  const asked = settings.loraTargetModules ?? ["all-linear"];
  const targets = asked.filter((target) => target !== "all-linear");
  const idle = targets.find((target) => !all.some(([module]) => isTarget(module, target)));
  if (idle)
    throw new UserError(
      phrase`${option("loraTargetModules")}: "${idle}" matches no linear layer of the model's blocks.`,
    );
  const isUsual = (module: string): boolean => module !== HEAD_MODULE && !architecture.onRequest?.test(module);
  const named = all.filter(
    ([module]) =>
      targets.some((target) => isTarget(module, target)) || (asked.includes("all-linear") && isUsual(module)),
  );
  const started = new Set(adapter?.modules);
  const shapes = new Map(adapter ? all.filter(([module]) => started.has(module)) : named);
  if (settings.trainVisionTower && ![...shapes.keys()].some(inTower)) {
    const cause = adapter
      ? "the starting adapter has no layer there. Merge it with export first"
      : phrase`${option("loraTargetModules")} names no layer there`;
    throw new UserError(phrase`${option("trainVisionTower")} would train nothing in the tower: ${cause}.`);
  }
  if (shapes.size === 0)
    throw new UserError(phrase`The starting adapter covers the tower only. Pass ${option("trainVisionTower", true)}.`);
  const rank = adapter?.rank ?? settings.loraR ?? DEFAULT_RANK;
  const alpha = adapter?.alpha ?? settings.loraAlpha ?? 2 * rank;
  const agrees = {
    loraR: (settings.loraR ?? rank) === rank,
    loraAlpha: (settings.loraAlpha ?? alpha) === alpha,
    loraTargetModules:
      asked.includes("all-linear") || String(named.map(([module]) => module)) === String([...shapes.keys()]),
  };
  const [conflict] = Object.entries(agrees).find(([, same]) => !same) ?? [];
  if (conflict) {
    throw new UserError(
      phrase`${option(conflict)} differs from the starting adapter's (rank ${rank}, alpha ${alpha}). Leave it
          out.`,
    );
  }
  const parameters = rank * sum([...shapes.values()].flat());
  return { rank, alpha, shapes, parameters, continues: settings.adapter !== undefined };
}
