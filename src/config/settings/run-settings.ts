/** A run's length, its evaluations and its checkpoints. */
import { z } from "zod";
import { rowArray } from "./data-settings.js";
import { fromZero, positive, sources, text, whole } from "./fields.js";

const tracker = z.enum(["none", "tensorboard", "mlflow", "wandb"]);

export const run = {
  out: text.describe("Run folder to create"),
  resume: z.boolean().default(false).describe("Go on from the newest whole checkpoint in the run folder, if any"),
  promptsPerStep: whole(1).max(65_536).default(1).describe("Prompts in a step"),
  maxSteps: whole(1).optional().describe("Steps in all (default: as many as the epochs take)"),
  numTrainEpochs: positive.default(1).describe("Passes over the data, when no number of steps is given"),
  saveSteps: whole(1).default(500).describe("Save a checkpoint every N steps"),
  saveMinutes: fromZero.default(10).describe("Most minutes between checkpoints; 0 is no limit"),
  saveTotalLimit: whole(1).optional().describe("Keep only the newest N checkpoints, and the best"),
  reportTo: z
    .union([tracker, z.array(tracker)], `Give one or more of: ${tracker.options.join(", ")}`)
    .transform((names) => [...new Set([names].flat())])
    .pipe(z.array(tracker))
    .default(["none"])
    .describe("Trackers that also get the figures: tensorboard, mlflow, wandb or none"),
};

export const evalRows = whole(1).optional().describe("Evaluate on the first N rows only");

export const evaluation = {
  evalData: z
    .union([sources, rowArray, z.record(z.string().regex(/^[\w:-]+$/), z.union([text, rowArray]))])
    .optional()
    .meta({ flag: "repeated", description: "Data to evaluate on, as FILE or NAME=FILE; repeat for several" }),
  evalSteps: whole(1).optional().describe("Also evaluate every N steps"),
  evalRows,
  metricForBestModel: text.default("accuracy").describe("Evaluation metric that marks the best checkpoint"),
  greaterIsBetter: z.boolean().default(true).describe("Whether a higher value of that metric is better"),
};

/** The settings that only `eval` has. */
export const evalCommand = {
  evalRows,
  validationSplit: positive
    .optional()
    .describe("Score only the rows that training holds out of --data with this value"),
  /** A training recipe's rows and split. They stand apart, so that --data names other rows that are all scored. */
  heldOut: z.object({ data: sources.optional(), validationSplit: positive }).optional().meta({ flag: "none" }),
  out: text.optional().describe("JSON Lines file to create, of each row with its prompt, response and rewards"),
  withSamples: z
    .boolean()
    .default(false)
    .describe("Put each row, with its prompt, response and rewards, in the result"),
};
