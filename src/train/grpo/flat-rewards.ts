import type { Settings } from "../../config/schema.js";
import type { Metrics } from "../../objective/diagnostics.js";

import { largestShape, levelLimits } from "../../rollout/stages.js";

/** How many rollouts in a row may have only flat groups before the user is told. */
export const FLAT_STEPS = 10;

function likelyCause(metrics: Metrics, settings: Settings<"train">): string {
  if (
    largestShape(settings)
      .slice(0, levelLimits(settings).length)
      .every((count) => count === 1)
  ) {
    return "A group has one response: raise --thoughts.";
  }
  if (Number.isNaN(metrics.reward)) return "Every reward abstains.";
  if (metrics.no_zero_rate === 1) {
    return "Every response earns the same: the rows may be too easy, or the reward may not depend on the response.";
  }
  if (settings.tags === "free" && (metrics["thoughts/unclosed_ratio"] ?? 0) > 0.5) {
    return "Most thoughts are never closed: try --tags guided, a warm-up with sft, or more --max-thought-tokens.";
  }
  if ((metrics["completions/clipped_ratio"] ?? 0) > 0.5)
    return "Most responses are cut off: raise --max-answer-tokens.";
  return "No response is right: check the reward against rollouts.jsonl, or try easier rows or a warm-up with sft.";
}

export function flatWarning(metrics: Metrics, settings: Settings<"train">): string {
  const fact = `For ${FLAT_STEPS} rollouts, all responses to each prompt got one reward, so there is nothing to learn from.`;
  return `${fact} ${likelyCause(metrics, settings)}`;
}
