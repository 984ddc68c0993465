/**
 * Transformers 5 keeps a layer's experts in two stacks, `gate_up_proj` and `down_proj`, and PEFT then adapts those.
 * We keep three matrices for each expert, as Qwen3-MoE's files do, so both kinds of stack are taken apart.
 */

import { concat, op, type Tensor } from "../../engine/tensor/tensor.js";
import { must } from "../../util/errors.js";
import { range } from "../../util/numbers.js";
import type { LinearShapes } from "../nn/modules.js";
import type { DeferredTensor, StoredTensor } from "./safetensors.js";

const STACK = /^(.*\.experts)\.(gate_up_proj|down_proj)$/;

/**
 * Splits each stack of experts into named matrices, and leaves other weights as they are. A stack is [experts, outputs,
 * inputs], but Qwen3-VL's are published as [experts, inputs, outputs], which the shapes of a layer's two stacks show.
 */
export function unstacked(listed: readonly [string, StoredTensor][]): [string, StoredTensor][] {
  const shapes = new Map(listed.map(([name, { shape }]) => [name, shape]));
  return listed.flatMap(([stack, stored]): [string, StoredTensor][] => {
    const [, layer, kind] = STACK.exec(stack) ?? [];
    const parts = kind === "down_proj" ? [kind] : ["gate_proj", "up_proj"];
    const [gateUp, down] = [shapes.get(`${layer}.gate_up_proj`), shapes.get(`${layer}.down_proj`)];
    const isTransposed = gateUp !== undefined && gateUp[1] === down?.[2];
    const [experts = 0, height = 0, width = 0] = stored.shape;
    const [rows, columns] = isTransposed ? [width / parts.length, height] : [height / parts.length, width];
    if (!layer || stored.shape.length !== 3 || rows * columns === 0 || rows % 1 !== 0) return [[stack, stored]];
    return range(experts).flatMap((expert) =>
      parts.map((part, i): [string, StoredTensor] => {
        const offset = expert * height * width + (isTransposed ? 0 : i * rows * columns);
        const place = { shape: [rows, columns], start: stored.start + offset * stored.itemBytes };
        const transposed = isTransposed ? { width, firstColumn: i * rows } : undefined;
        return [`${layer}.${expert}.${part}.weight`, { ...stored, ...place, stack, transposed }];
      }),
    );
  });
}

/** Joins the experts that were `listed` as parts of a stack into such a stack again. */
export function restacked(
  tensors: ReadonlyMap<string, DeferredTensor>,
  listed: readonly [string, StoredTensor][],
): Map<string, DeferredTensor> {
  const joined = new Map(tensors);
  const stacks = new Map<string, { parts: DeferredTensor[]; isTransposed: boolean }>();
  for (const [name, { stack, transposed }] of listed) {
    if (!stack || !joined.delete(name)) continue;
    if (!stacks.has(stack)) stacks.set(stack, { parts: [], isTransposed: transposed !== undefined });
    must(stacks.get(stack)).parts.push(must(tensors.get(name)));
  }
  for (const [name, { parts, isTransposed }] of stacks) {
    const [rows = 0, columns = 0] = must(parts[0]).shape;
    const perExpert = name.endsWith("down_proj") ? 1 : 2;
    const [experts, outputs] = [parts.length / perExpert, perExpert * rows];
    const stack = (): Tensor => concat(parts.map((part) => part.make())).reshape(experts, outputs, columns);
    joined.set(
      name,
      isTransposed
        ? { shape: [experts, columns, outputs], make: () => stack().permute(0, 2, 1) }
        : { shape: [experts, outputs, columns], make: stack },
    );
  }
  return joined;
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
