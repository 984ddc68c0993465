/** A run's length, its evaluations and its checkpoints. */
import { z } from "zod";
import { positive, sources, text, whole } from "./fields.js";

export const run = {
  out: text.describe("Run folder to create"),
  resume: z.boolean().default(false).describe("Go on from the newest whole checkpoint in the run folder, if any"),
  promptsPerStep: whole(1).default(1).describe("Prompts in a step"),
  maxSteps: whole(1).optional().describe("Steps in all (default: as many as the epochs take)"),
  numTrainEpochs: positive.default(1).describe("Passes over the data, when no number of steps is given"),
  saveSteps: whole(1).default(500).describe("Save a checkpoint every N steps"),
  saveTotalLimit: whole(1).optional().describe("Keep only the newest N checkpoints, and the best"),
  reportTo: z.enum(["none", "tensorboard"]).default("none").describe("Also write TensorBoard event files"),
};

export const evalRows = whole(1).optional().describe("Evaluate on the first N rows only");

export const evaluation = {
  evalData: z
    .union([sources, z.record(z.string().regex(/^[\w:-]+$/), text)])
    .optional()
    .meta({ flag: "repeated", description: "Data to evaluate on, as FILE or NAME=FILE; repeat for several" }),
  evalSteps: whole(1).optional().describe("Also evaluate every N steps"),
  evalRows,
  metricForBestModel: text.default("accuracy").describe("Evaluation metric that marks the best checkpoint"),
  greaterIsBetter: z.boolean().default(true).describe("Whether a higher value of that metric is better"),
};

/** The settings that only `eval` has. */
export const evalCommand = { evalRows };
