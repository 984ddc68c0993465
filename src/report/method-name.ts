/** The method and the tree that a run's settings really give. `answers` stays in them even where nothing uses it. */
import type { RunConfig } from "../run/format.js";
import { MISSING } from "./figures.js";

export interface MethodName {
  name: string;
  K: string;
  M: string;
}

export function methodName({ command, algorithm, think, thoughts, answers, breaks }: RunConfig): MethodName {
  if (command === "sft") return { name: "Supervised fine-tuning", K: MISSING, M: MISSING };
  if (algorithm === "grpo" || think === false) return { name: "GRPO", K: String(thoughts), M: "1" };
  const levels = [breaks ?? []].flat().map((written) => String(written).split("=").at(-1));
  return { name: "GRPO-MA", K: String(thoughts), M: levels.join(" × ") || String(answers) };
}
