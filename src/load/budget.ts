import { UserError } from "../base/errors.js";
import { gigabytes, sum } from "../base/numbers.js";
import { frozenType, type StoredWeights } from "../hub/model.js";
import type { Engine } from "../tensor/engine.js";

/** Node, libtorch and a tokenizer, or CUDA's context and workspaces. */
const RUNTIME_BYTES = 0.5e9;

export function countOf(shapes: Iterable<{ shape: readonly number[] }>): number {
  return sum(Array.from(shapes, ({ shape }) => shape.reduce((product, size) => product * size, 1)));
}

export function frozenBytes(engine: Engine, stored: StoredWeights): number {
  return sum(
    Array.from(stored.values(), (entry) => countOf([entry]) * (frozenType(engine, entry) === "float32" ? 4 : 2)),
  );
}

export interface Need {
  bytes: number;
  /** What takes the memory, and the settings that would shrink it. */
  what: string;
  remedy: string;
}

/** Returns what the budget leaves beside `held`, having checked that each passing need fits into that. */
export function spareMemory(engine: Engine, held: Need, passing: readonly Need[]): number {
  const fixed = held.bytes + RUNTIME_BYTES;
  for (const need of [{ ...held, bytes: 0 }, ...passing]) {
    if (fixed + need.bytes <= engine.memoryBudget) continue;
    throw new UserError(
      `This run needs about ${gigabytes(fixed + need.bytes)} for ${need.what}, and its memory budget is ` +
        `${gigabytes(engine.memoryBudget)}. ${need.remedy}, or raise --memory-gb if there is more.`,
    );
  }
  return engine.memoryBudget - fixed;
}
