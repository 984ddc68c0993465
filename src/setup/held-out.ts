/** Which rows are held out and which are trained on. That follows from the rows, and not from the training seed. */

import { hash } from "node:crypto";
import { sampleOf } from "../data/sampling.js";
import { KeySet, type RowRecord } from "../run/row-record.js";
import { must } from "../util/errors.js";
import { type Notify, note } from "../util/events.js";
import type { Dataset, Selection } from "./dataset.js";

/** The first row of each prompt. */
export function distinctRows({ keys }: Dataset): number[] {
  const firsts = new Map<number, number>();
  for (const [index, key] of keys.prompts.entries()) if (!firsts.has(key)) firsts.set(key, index);
  return [...firsts.values()];
}

export function isTrained(dataset: Dataset, index: number, { trained }: RowRecord): boolean {
  return dataset.keys.of(index).some((key) => trained.has(key));
}

/** The rows that must stay on one side of a split, since they share their fields, their prompt or a photograph. */
function groupsOf({ count, keys }: Dataset): number[][] {
  // A union-find: each row points at an earlier one of its group, and the first at itself.
  const parents = Int32Array.from({ length: count }, (_, index) => index);
  const firstOf = (index: number): number => {
    while (parents[index] !== index) index = parents[index] = must(parents[must(parents[index])]);
    return index;
  };
  const holders = new Map<number, number>();
  for (let index = 0; index < count; index++) {
    for (const key of [...keys.of(index), must(keys.prompts[index]), ...(keys.images.get(index) ?? [])]) {
      const holder = holders.get(key);
      if (holder === undefined) holders.set(key, index);
      else {
        const [a, b] = [firstOf(holder), firstOf(index)];
        parents[Math.max(a, b)] = Math.min(a, b);
      }
    }
  }
  const groups = new Map<number, number[]>();
  for (let index = 0; index < count; index++) {
    if (!groups.get(firstOf(index))?.push(index)) groups.set(index, [index]);
  }
  return [...groups.values()];
}

export interface Split {
  /** One row for each prompt that is held out, and those rows with all that must stay beside them. */
  validation: number[];
  withheld: Set<number>;
  /** How many prompts were asked for. */
  wanted: number;
}

/**
 * Holds out a share of the distinct prompts, or so many from 1 up. Groups are taken in the order of their hashes, so a
 * larger split holds a smaller one. The rows that the model's own run held out come first. Rows that the model has been
 * trained on are taken only if there is no other.
 */
export function splitRows(dataset: Dataset, size: number, record: RowRecord): Split {
  const distinct = new Set(distinctRows(dataset));
  const wanted = sampleOf(`first:${size < 1 ? `${100 * size}%` : size}`, distinct.size, []).length;
  const groups = groupsOf(dataset).map((rows) => {
    const keys = rows.map((index) => must(dataset.keys.rows[index]));
    const wasHeldOut = keys.some((key) => record.validation.has(key));
    const isUsable = wasHeldOut || !rows.some((index) => isTrained(dataset, index, record));
    return { rows, isUsable, order: keys.reduce((a, b) => Math.min(a, b)) - (wasHeldOut ? 2 ** 48 : 0) };
  });
  const usable = groups.filter(({ isUsable }) => isUsable);
  const [validation, withheld] = [[] as number[], new Set<number>()];
  for (const { rows } of (usable.length > 0 ? usable : groups).sort((a, b) => a.order - b.order)) {
    if (validation.length >= wanted) break;
    for (const index of rows) {
      withheld.add(index);
      if (distinct.has(index)) validation.push(index);
    }
  }
  return { validation: validation.sort((a, b) => a - b), withheld, wanted };
}

/** Leaves out the rows that an evaluation set has too. If that is all of them, the user means to score training rows. */
export function withoutEvaluated(
  { dataset, indices }: Selection,
  sets: readonly Selection[],
  notify: Notify,
): number[] {
  const evaluated = new Set(sets.flatMap((set) => set.indices.flatMap((index) => set.dataset.keys.of(index))));
  if (evaluated.size === 0) return indices;
  const kept = indices.filter((index) => !dataset.keys.of(index).some((key) => evaluated.has(key)));
  if (kept.length === 0) return indices;
  const count = indices.length - kept.length;
  if (count > 0)
    notify(note(`Left ${count} of ${indices.length} rows out of training, since they are evaluation rows too.`));
  return kept;
}

/** The record of a model that had `earlier` and has now been trained on `training` as well. */
export function recordAfter(
  earlier: RowRecord,
  { dataset, indices }: Selection,
  validation: readonly number[],
): RowRecord {
  return {
    trained: KeySet.of(
      indices.flatMap((index) => dataset.keys.of(index)),
      earlier.trained,
    ),
    validation: KeySet.of(validation.map((index) => must(dataset.keys.rows[index]))),
    isComplete: earlier.isComplete,
  };
}

/** Tells one choice of a data set's rows from another. */
export const digestOf = (indices: readonly number[]): string => hash("sha256", indices.join());
