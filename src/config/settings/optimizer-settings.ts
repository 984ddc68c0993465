/** AdamW and its schedule. */
import { z } from "zod";
import { fraction, fromZero, positive } from "./fields.js";

export const optimizer = {
  learningRate: fromZero.default(1e-5).describe("AdamW's peak learning rate"),
  lrSchedulerType: z.enum(["constant", "linear", "cosine"]).default("constant").describe("Rate after the warm-up"),
  warmupSteps: fromZero
    .refine((steps) => steps < 1 || Number.isInteger(steps), "expected a whole number, or a share below 1")
    .default(0)
    .describe("Steps over which the rate rises from 0; below 1, a share of all steps"),
  adamBeta1: fraction.default(0.9).describe("AdamW's first-moment decay"),
  adamBeta2: fraction.default(0.999).describe("AdamW's second-moment decay"),
  adamEpsilon: positive.default(1e-8).describe("AdamW's epsilon"),
  weightDecay: fromZero.default(0).describe("Decoupled decay of matrices; norms and biases have none"),
  maxGradNorm: fromZero.default(1).describe("Norm that gradients are clipped to; 0 is off"),
};
