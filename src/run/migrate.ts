/**
 * Turns the records of a stored run into today's as they are read. No other file knows that there were earlier
 * releases, so a stored run behaves by today's rules. All releases write format 1, and differ in the fields they have.
 */

import { hash } from "node:crypto";
import { join } from "node:path";
import { sampleOf } from "../data/sampling.js";
import { must } from "../util/errors.js";
import type { JsonObject } from "../util/files.js";
import type { RunConfig } from "./format.js";
import { soundLines } from "./logs.js";

const objectIn = (value: unknown): JsonObject => (typeof value === "object" && value ? (value as JsonObject) : {});

/** The system message that the run's logged prompts share, null if they share none, and undefined if it logged none. */
function loggedSystemPrompt(run: string): string | null | undefined {
  const found = new Set<string | null>();
  for (const { text } of soundLines(join(run, "examples.jsonl"))) {
    const first = objectIn(JSON.parse(text).messages?.[0]);
    found.add(first.role === "system" ? String(first.content) : null);
  }
  return found.size > 1 ? null : [...found][0];
}

/**
 * Version 0.1.0 kept no record of its rows. Its config still shows whether the evaluation rows were the training rows,
 * and whether the model came from another run. `training` is left empty, for `rowsChosenWithoutRecord` to work out.
 */
function rowsSummary({ digests, model, adapter, validationSplit }: JsonObject): JsonObject {
  const { data, evalData } = objectIn(digests);
  const areSame = !validationSplit && evalData === hash("sha256", String(data));
  // The number of rows is not known, and does not matter where all of them were trained on.
  const isComplete = !/checkpoint-\d+$/.test(String(adapter ?? model));
  return { training: "", evaluation: areSame ? [{ set: "", count: 1, trained: 1 }] : [], isComplete };
}

/** Migrates the config.json of the run in `folder`. The three settings that it drops chose an earlier behaviour. */
export function migrateConfig(
  { behaviourVersion, autoRule, sceneView, ...config }: JsonObject,
  folder: string,
): JsonObject {
  const origins = objectIn(config.origins);
  // The grader of `math` has changed since, so its earlier scores must not be ranked with new ones.
  const code = { ...objectIn(origins.code), ...(!config.rows && config.task === "math" && { math: "revision 1" }) };
  const sharedSystemPrompt =
    "sharedSystemPrompt" in config ? config.sharedSystemPrompt : (config.systemPrompt ?? loggedSystemPrompt(folder));
  return { ...config, sharedSystemPrompt, rows: config.rows ?? rowsSummary(config), origins: { ...origins, code } };
}

/**
 * The rows that a run with no record of them held out and trained on, or undefined for a run that keeps a record.
 * Version 0.1.0 drew the validation rows with the seed. `promptKeys` has a key for each row, equal for equal prompts.
 */
export function rowsChosenWithoutRecord(
  config: RunConfig,
): ((promptKeys: readonly number[]) => { training: number[]; validation: number[] }) | undefined {
  if (config.rows.training !== "") return undefined;
  const [split, seed] = [Number(config.validationSplit ?? 0), Number(config.seed)];
  return (promptKeys) => {
    const firsts = new Map<number, number>();
    for (const [index, key] of promptKeys.entries()) if (!firsts.has(key)) firsts.set(key, index);
    const distinct = [...firsts.values()];
    const drawn = sampleOf(`random:${split < 1 ? `${100 * split}%` : split}`, distinct.length, ["validation", seed]);
    const validation = drawn.map((i) => must(distinct[i]));
    const heldOut = new Set(validation.map((index) => promptKeys[index]));
    const left = (config.unique ? distinct : [...promptKeys.keys()]).filter((index) => !heldOut.has(promptKeys[index]));
    const sampled = sampleOf(String(config.sample), left.length, ["sample rows", seed]);
    return { training: sampled.map((i) => must(left[i])), validation };
  };
}

/** Migrates a checkpoint's state.json. `auto` held the estimates of an earlier rule for M, so today's rule starts anew. */
export function migrateState(state: JsonObject): JsonObject {
  const { auto, ...progress } = objectIn(state.progress);
  if (progress.rollout) {
    const rollout = objectIn(progress.rollout);
    const trees = Array.isArray(rollout.terms) ? (rollout.terms as JsonObject[][]) : [];
    const terms = trees.map((tree) => tree.map((term) => ({ thought: 0, ...term })));
    progress.rollout = { prompts: [], ...rollout, terms };
  }
  return { checksums: {}, ...state, logBytes: { examples: 0, ...objectIn(state.logBytes) }, progress };
}
