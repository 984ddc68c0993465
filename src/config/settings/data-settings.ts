/** The rows, and which of them are trained on. */
import { z } from "zod";
import { positive, sources, text } from "./fields.js";

export const samplingStrategy = z
  .string()
  .regex(
    /^(all|(first|end|random):(\d+|\d+(\.\d+)?%))$/,
    "expected all, first:N, end:N or random:N; N may be a percentage",
  );

const condition = z.string().regex(/^\s*[^=!<>\s][^=!<>]*=(?!=)/, "expected FIELD=VALUE");
const wanted = z.union([z.string(), z.number(), z.boolean()]);

/** Rows that a program passes in place of a file. */
export const rowArray = z.array(z.record(z.string(), z.any())).min(1);

export const rows = {
  task: text
    .optional()
    .describe("A built-in task, such as math, code or detection, or the path of a .ts or .mjs module"),
  data: z
    .union([sources, rowArray], "expected a name, a list of names or a list of rows")
    .optional()
    .meta({ flag: "repeated", description: "Data file, glob, folder, manifest or Hub data set; repeat for several" }),
  columns: z
    .record(text, text)
    .optional()
    .meta({ flag: "pairs", description: 'A field from a column or a template, as question="{Body} {Question}"' }),
  where: z
    .union(
      [condition, z.array(condition), z.record(text, z.union([wanted, z.array(wanted).min(1)]))],
      "expected FIELD=VALUE",
    )
    .optional()
    .meta({ flag: "repeated", description: "Keep the rows where FIELD=VALUE; repeat for more fields or values" }),
  badRows: z.enum(["refuse", "skip"]).default("refuse").describe("What to do with a row that the task cannot use"),
};

export const rowChoice = {
  sample: samplingStrategy.default("all").describe("Rows to train on: all, first:N, end:N or random:N; N may end in %"),
  unique: z.boolean().default(false).describe("Keep only the first of the rows that have one prompt"),
  validationSplit: positive.optional().describe("Share, or number, of the prompts to hold out for evaluation"),
};
