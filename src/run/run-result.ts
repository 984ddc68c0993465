/** In a file of its own, so that the library's types do not reach the trainer's, which need those of Node. */
import type { Worsening } from "./baseline.js";

export interface RunResult {
  out: string;
  step: number;
  /** The folder of the last checkpoint. */
  checkpoint: string;
  best?: { checkpoint: string; step: number; metric: string; value: number };
  /** Present if even the best checkpoint scores worse than the model did before training. */
  worse?: Worsening;
  /** Present if so many of the evaluation rows are rows that the model has been trained on. */
  trainedRows?: number;
  /** The lines of eval.jsonl. */
  evaluations: Record<string, number | null>[];
}
