/**
 * Transformers 5 keeps a layer's experts in two stacks, `gate_up_proj` and `down_proj`, and PEFT then adapts those.
 * The published files have three matrices for each expert, as we do, so both kinds of stack are taken apart.
 */

import { op, type Tensor } from "../../engine/tensor/tensor.js";
import { range } from "../../util/numbers.js";
import type { LinearShapes } from "../nn/modules.js";
import type { StoredTensor } from "./safetensors.js";

/** Splits a stack of experts into named matrices. Any other weight is returned as it is. */
export function unstacked(name: string, stored: StoredTensor): [string, StoredTensor][] {
  const [, layer, kind] = /^(.*\.experts)\.(gate_up_proj|down_proj)$/.exec(name) ?? [];
  const parts = kind === "down_proj" ? [kind] : ["gate_proj", "up_proj"];
  const [experts = 0, rows = 0, columns = 0] = stored.shape;
  if (!layer || stored.shape.length !== 3 || rows * columns === 0 || rows % parts.length !== 0) return [[name, stored]];
  const bytes = (rows / parts.length) * columns * stored.itemBytes;
  return range(experts * parts.length).map((i) => [
    `${layer}.${Math.floor(i / parts.length)}.${parts[i % parts.length]}.weight`,
    { ...stored, shape: [rows / parts.length, columns], start: stored.start + i * bytes },
  ]);
}

/** One matrix of an adapter. If it has `part`, it is what `cut` takes from the stored tensor `whole`. */
export interface StoredMatrix extends StoredTensor {
  part?: { whole: StoredTensor; cut(whole: Tensor): Tensor };
}

/**
 * Replaces the LoRA matrices of a stack by those of each expert, under PEFT's keys. In a stack, A is [experts × rank,
 * in] and B is [out, rank × experts], and gate and up share their A. If both stacks are adapted, the first one's keys
 * have `base_layer`.
 */
export function unstackedLora(
  stored: ReadonlyMap<string, StoredTensor>,
  linears: LinearShapes,
  parameters: readonly string[],
): Map<string, StoredMatrix> {
  const hasDown = parameters.some((name) => name.endsWith("down_proj"));
  return new Map(
    [...stored].flatMap(([key, whole]): [string, StoredMatrix][] => {
      const [, layer, inner, matrix] =
        /^base_model\.model\.(.*\.experts)(\.base_layer)?\.lora_([AB])\.weight$/.exec(key) ?? [];
      let experts = 0;
      while (layer && linears.has(`${layer}.${experts}.down_proj`)) experts++;
      const parts = hasDown && !inner ? ["down_proj"] : ["gate_proj", "up_proj"];
      const [rows = 0, columns = 0] = whole.shape;
      const shape = matrix === "A" ? [rows / experts, columns] : [rows / parts.length, columns / experts];
      if (whole.shape.length !== 2 || !shape.every(Number.isInteger)) return [[key, whole]];
      const [height] = shape as [number, number];
      return range(experts).flatMap((expert) =>
        parts.map((name, i): [string, StoredMatrix] => {
          const cut = (x: Tensor): Tensor =>
            matrix === "A"
              ? x.narrow(0, expert * height, height)
              : op("slice.Tensor", x.narrow(0, i * height, height), 1, expert, null, experts);
          return [
            `base_model.model.${layer}.${expert}.${name}.lora_${matrix}.weight`,
            { ...whole, shape, part: { whole, cut } },
          ];
        }),
      );
    }),
  );
}
