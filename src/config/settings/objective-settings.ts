/** The shape of the trees, the advantages and the loss. */
import { z } from "zod";
import { fraction, fromZero, positive, whole } from "./fields.js";

/** No machine holds more of anything that is sampled, so a larger count is a slip. */
export const MOST_SAMPLES = 65_536;

const scaling = z.enum(["group", "none"]).default("group");
const count = z
  .union([whole(1).max(MOST_SAMPLES), z.literal("auto")], "expected a whole number from 1, or auto")
  .default(4);

export const shape = {
  thoughts: count.describe("K: thoughts for each prompt, or responses with grpo; or auto"),
  answers: count.describe("M: answers under each thought, or auto; grpo does not use it"),
  autoBudget: z.number().min(1).default(2).describe("With auto: most that a step may cost, over its cost with M = 1"),
  autoMaxThoughts: whole(2).max(MOST_SAMPLES).default(32).describe("With auto: the largest K"),
  autoMaxAnswers: whole(2).max(MOST_SAMPLES).default(8).describe("With auto: the largest M"),
  autoPromptCost: fromZero.default(0.5).describe("With auto: the cost of a prompt's token, where a response's costs 1"),
  autoPassCost: fromZero.default(4).describe("With auto: the cost of a decoding step, beside that of its tokens"),
  autoRewardCost: fromZero.default(0.1).describe("With auto: the cost of scoring a response"),
};

export const objective = {
  beta: fromZero.default(0.04).describe("Weight of the KL term; 0 skips the reference pass"),
  epsilon: fraction.default(0.2).describe("Lower clipping range of the ratio"),
  epsilonHigh: fromZero.default(0.28).describe("Upper clipping range of the ratio"),
  numIterations: whole(1).default(1).describe("Steps taken on each rollout"),
  lossType: z
    .enum(["grpo", "dapo", "dr_grpo", "cispo"])
    .default("grpo")
    .describe("How tokens' terms are made and averaged"),
  answerWeight: z
    .union([fromZero, z.literal("tokens")], "expected a number from 0, or tokens")
    .default(1)
    .describe("Weight of the answers' loss beside the thoughts'; tokens weighs every token as plain GRPO does"),
  importanceSamplingLevel: z
    .enum(["token", "sequence"])
    .default("token")
    .describe("sequence gives each node one ratio: GSPO"),
  cispoCap: positive.default(5).describe("Largest ratio that cispo weights a token by"),
  useBiasCorrectionKl: z.boolean().default(false).describe("Weight each token's KL term by its ratio"),
  maskTruncatedCompletions: z.boolean().default(false).describe("Give no loss to a thought or answer cut at its limit"),
  softPunishCache: whole(0).default(0).describe("Tokens before the limit over which a length penalty falls to -1"),
  resampleRounds: whole(0).default(0).describe("Times a step may replace its flat groups with new prompts"),
  scaleRewards: scaling.describe("Whether answers' advantages are divided by the deviation"),
  scaleThoughts: scaling.describe("Whether thoughts' advantages are divided by the deviation"),
};
