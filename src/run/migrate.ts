/**
 * Turns the records of a stored run into today's as they are read. No other file knows that there were earlier
 * releases, so a stored run behaves by today's rules. All releases write format 1, and differ in the fields they have.
 */
import type { JsonObject } from "../util/files.js";

const objectIn = (value: unknown): JsonObject => (typeof value === "object" && value ? (value as JsonObject) : {});

/** Migrates config.json. The three settings that it drops once chose between an earlier behaviour and today's. */
export function migrateConfig({ behaviourVersion, autoRule, sceneView, ...config }: JsonObject): JsonObject {
  return { origins: { code: {} }, ...config };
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
