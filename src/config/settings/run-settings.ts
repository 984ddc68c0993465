/** A run's length, its evaluations and its checkpoints. */
import { z } from "zod";
import { option, phrase } from "../../util/phrase.js";
import { dataSources, rowArray } from "./data-settings.js";
import {
  fromZero,
  type Idleness,
  idleBeside,
  off,
  on,
  oneOrMore,
  positive,
  type Rules,
  setting,
  text,
  whole,
} from "./setting.js";

const FREE: Rules = { mayChange: true };
const ROWS: Rules = { isPath: true, mayChange: true, perRank: true };

const tracker = z.enum(["none", "tensorboard", "mlflow", "wandb"]);
const trackers = z
  .union([tracker, z.array(tracker)], `Give one or more of: ${tracker.options.join(", ")}`)
  .transform((names) => [...new Set([names].flat())])
  .pipe(z.array(tracker));

export const run = {
  out: setting(text, "Run folder to create", { ...FREE, perRank: true }),
  resume: setting(off, "Go on from the newest whole checkpoint in the run folder, if any", FREE),
  promptsPerStep: setting(whole(1).max(65_536).default(4), "Prompts in a step"),
  maxSteps: setting(whole(1).optional(), "Steps in all (default: as many as the epochs take)", {
    ...FREE,
    aliases: { "-1": undefined },
  }),
  numTrainEpochs: setting(positive.default(1), "Passes over the data, when no number of steps is given", {
    ...FREE,
    idle: [idleBeside("maxSteps")],
  }),
  saveSteps: setting(whole(1).default(500), "Save a checkpoint every N steps", FREE),
  saveMinutes: setting(fromZero.default(10), "Most minutes between checkpoints; 0 is no limit", FREE),
  saveTotalLimit: setting(whole(1).optional(), "Keep only the newest N checkpoints, and the best", FREE),
  reportTo: setting(
    trackers.default(["none"]),
    "Trackers that also get the metrics: tensorboard, mlflow, wandb or none",
    FREE,
  ),
};

export const fromRun = setting(text.optional(), "Learn from the successful responses of this run", ROWS);

/** Only the commands that train have `saveSteps`. With no data, a task generates rows to evaluate on. */
const evaluatesNothing: Idleness = ({ saveSteps, data, evalData, validationSplit }) =>
  Boolean(saveSteps && data && !evalData && !validationSplit) &&
  phrase`without ${option("evalData")} or ${option("validationSplit")}`;

export const evalRows = setting(whole(1).optional(), "Evaluate on the first N rows only", {
  idle: [evaluatesNothing, idleBeside("prompt")],
});

const evalSets = z.union([oneOrMore, rowArray, z.record(z.string().regex(/^[\w:-]+$/), z.union([text, rowArray]))]);
const OF_BEST: Rules = { ...FREE, idle: [evaluatesNothing] };

export const evaluation = {
  evalData: setting(evalSets.optional(), "Data to evaluate on, as FILE or NAME=FILE; repeat for several", {
    ...ROWS,
    flag: "repeated",
  }),
  evalSteps: setting(whole(1).optional(), "Also evaluate every N steps", FREE),
  evalRows,
  metricForBestModel: setting(text.default("accuracy"), "Evaluation metric that marks the best checkpoint", OF_BEST),
  greaterIsBetter: setting(on, "Whether a higher value of that metric is better", OF_BEST),
};

/** The settings that only `eval` has. */
export const evalCommand = {
  evalRows,
  validationSplit: setting(
    positive.optional(),
    "Score only the rows that training holds out of --data with this value",
  ),
  trainingRecipe: setting(
    z.object({ data: dataSources.optional(), validationSplit: positive.optional() }).optional(),
    "The rows and the split of a training recipe, which stand apart from the rows that --data names",
    { flag: "none" },
  ),
  out: setting(text.optional(), "JSON Lines file to create, of each row with its prompt, response and rewards"),
  withSamples: setting(off, "Put each row, with its prompt, response and rewards, in the result"),
  pictures: setting(
    text.optional(),
    "Folder to create, of each row's image with the truth and the answers drawn on it",
  ),
};
