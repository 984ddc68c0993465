/** The rows, which of them are trained on, and how a row becomes the model's input. */
import { z } from "zod";
import { fraction, type Idleness, idleBeside, off, on, oneOrMore, positive, setting, text, whole } from "./setting.js";

export const samplingStrategy = z
  .string()
  .regex(
    /^(all|(first|end|random):(\d+|\d+(\.\d+)?%))$/,
    "expected all, first:N, end:N or random:N; N may be a percentage",
  );

const condition = z.string().regex(/^\s*[^=!<>\s][^=!<>]*=(?!=)/, "expected FIELD=VALUE");
const wanted = z.union([z.string(), z.number(), z.boolean()]);
const conditions = z.union(
  [condition, z.array(condition), z.record(text, z.union([wanted, z.array(wanted).min(1)]))],
  "expected FIELD=VALUE",
);
const refuseOrSkip = z.enum(["refuse", "skip"]).default("refuse");

/** Rows that a program passes in place of a file. */
export const rowArray = z.array(z.record(z.string(), z.any())).min(1);
export const dataSources = z.union([oneOrMore, rowArray], "expected a name, a list of names or a list of rows");

export const rows = {
  task: setting(
    text.optional(),
    "A built-in task, such as math, code or detection, or the path of a .ts or .mjs module",
    {
      isPath: true,
      perRank: true,
      inherit: ["use"],
    },
  ),
  data: setting(dataSources.optional(), "Data file, glob, folder, manifest or Hub data set; repeat for several", {
    flag: "repeated",
    isPath: true,
    mayChange: true,
    perRank: true,
  }),
  columns: setting(
    z.record(text, text).optional(),
    'A field from a column or a template, as question="{Body} {Question}"',
    {
      flag: "pairs",
      inherit: ["task", "rows"],
      idle: [idleBeside("prompt")],
    },
  ),
  where: setting(conditions.optional(), "Keep the rows where FIELD=VALUE; repeat for more fields or values", {
    flag: "repeated",
    inherit: ["rows"],
  }),
  badRows: setting(refuseOrSkip, "What to do with a row that the task cannot use", { inherit: ["use"] }),
  systemPrompt: setting(text.optional(), "System message for prompts that have none", { inherit: ["form"] }),
};

export const split = setting(
  z.enum(["train", "test"]).default("test"),
  "Which rows to take of a task that generates them, or of a data set or a recipe that has both",
  { idle: [idleBeside("prompt")] },
);

export const predictions = z.union([text, rowArray]).meta({ type: "string" });

export const taughtPredictions = setting(
  predictions.optional(),
  "Learn from the responses in this file, as generate prints them, that the task's rewards accept",
  { isPath: true, mayChange: true, perRank: true },
);

export const rowChoice = {
  sample: setting(samplingStrategy.default("all"), "Rows to train on: all, first:N, end:N or random:N; N may end in %"),
  unique: setting(off, "Keep only the first of the rows that have one prompt"),
  validationSplit: setting(positive.optional(), "Share, or number, of the prompts to hold out for evaluation"),
};

/** The template's variables that each prompt sets for itself. */
const PER_PROMPT = ["messages", "add_generation_prompt", "continue_final_message"];
const templateVariables = z
  .record(z.string(), z.unknown(), 'expected a JSON object, such as {"enable_thinking": false}')
  .refine((kwargs) => !PER_PROMPT.some((key) => key in kwargs), `each prompt sets ${PER_PROMPT.join(", ")} itself`);

export const prompts = {
  chatTemplateKwargs: setting(
    templateVariables.optional(),
    'Variables for the chat template, such as {"enable_thinking": false}',
    {
      flag: "json",
      inherit: ["form"],
    },
  ),
  maxPromptTokens: setting(whole(1).optional(), "Longest prompt (default: what the model's context leaves)", {
    inherit: ["rows"],
  }),
  longPrompts: setting(refuseOrSkip, "What to do with a prompt over the limit", { inherit: ["rows"] }),
};

const pixelCount = whole(1).max(1e8).optional();

export const pixels = {
  minPixels: setting(pixelCount, "Smaller images are scaled up to this many pixels (default: the model's)", {
    inherit: ["form"],
  }),
  maxPixels: setting(
    pixelCount,
    "Larger images are scaled down to this many pixels (default: the model's; for Qwen2.5-VL at most 1003520)",
    { inherit: ["form"] },
  ),
};

export const needsTask =
  (name: string): Idleness =>
  ({ task }) =>
    task !== undefined && task !== name && `without the ${name} task`;

const needsImageTask: Idleness = ({ task }) =>
  /^(math|code|arithmetic|chat)$/.test(String(task)) && "without a built-in image task";

export const imageTasks = {
  scenes: setting(whole(1).max(1e6).default(2000), "Training scenes that an image task generates when it has no data", {
    idle: [idleBeside("data"), needsImageTask],
  }),
  sceneSize: setting(whole(56).max(2048).default(336), "Side of a generated scene, in pixels", {
    inherit: ["use"],
    idle: [needsImageTask],
  }),
  maskThreshold: setting(fraction.default(0.5), "A grey mask holds the pixels above this share of its brightest", {
    inherit: ["use"],
    idle: [needsImageTask],
  }),
  trajectoryStart: setting(on, "Reward a trajectory's start point, as the paper's code does", {
    inherit: ["use"],
    idle: [needsTask("trajectory")],
  }),
  urdfs: setting(text.optional(), "Folder of URDF objects for manipulation scenes (default: generated objects)", {
    isPath: true,
    perRank: true,
    inherit: ["use"],
    idle: [needsTask("manipulation")],
  }),
};
