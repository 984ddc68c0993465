/** The shape of the trees, the advantages, the loss, and AdamW with its schedule. */
import { z } from "zod";
import { option, phrase } from "../../util/phrase.js";
import {
  fraction,
  fromZero,
  type Idleness,
  idleBeside,
  idleWith,
  needs,
  off,
  positive,
  type Rules,
  setting,
  text,
  whole,
  withNoThought,
} from "./setting.js";

/** No machine holds more of anything that is sampled, so a larger count is a slip. */
export const MOST_SAMPLES = 65_536;

/** The default of `thoughts` for responses that have no thought. */
export const FLAT_GROUP_SIZE = 8;

const scaling = z.enum(["group", "none"]).default("group");
const count = z
  .union([whole(1).max(MOST_SAMPLES), z.literal("auto")], "expected a whole number from 1, or auto")
  .default(4);

/** An episode that branches after a tool's result has answers below its first level, whatever its thoughts do. */
const unlessResultsBranch =
  (idleness: Idleness): Idleness =>
  (settings) =>
    !(Array.isArray(settings.branchAfter) && settings.branchAfter.includes("result")) && idleness(settings);
const hasOneLevel = [idleWith("algorithm", "grpo"), unlessResultsBranch(withNoThought)];

/** `plan`, which is the command that has `trees`, advises by the rule of `auto`. */
const unlessPlanning =
  (idleness: Idleness): Idleness =>
  (settings) =>
    !("trees" in settings) && idleness(settings);
const OF_AUTO_ANSWERS: Rules = { idle: [unlessPlanning(needs("answers", "auto"))] };
const isFixed: Idleness = ({ thoughts, answers }) =>
  thoughts !== "auto" &&
  answers !== "auto" &&
  phrase`without ${option("thoughts", "auto")} or ${option("answers", "auto")}`;
const OF_AUTO: Rules = { idle: [unlessPlanning(isFixed)] };

export const shape = {
  thoughts: setting(
    count,
    `K: thoughts for each prompt, or responses with grpo (${FLAT_GROUP_SIZE} if they have no thought); or auto`,
  ),
  answers: setting(count, "M: answers under each thought, or auto; grpo does not use it", {
    idle: [...hasOneLevel, unlessResultsBranch(idleBeside("breaks"))],
  }),
  autoBudget: setting(
    z.number().min(1).default(2),
    "With auto: most that a step may cost, over its cost with M = 1",
    OF_AUTO_ANSWERS,
  ),
  autoMaxThoughts: setting(whole(2).max(MOST_SAMPLES).default(32), "With auto: the largest K", {
    idle: [unlessPlanning(needs("thoughts", "auto"))],
  }),
  autoMaxAnswers: setting(whole(2).max(MOST_SAMPLES).default(8), "With auto: the largest M", OF_AUTO_ANSWERS),
  autoPromptCost: setting(
    fromZero.default(0.5),
    "With auto: the cost of a prompt's token, where a response's costs 1",
    OF_AUTO,
  ),
  autoPassCost: setting(
    fromZero.default(4),
    "With auto: the cost of a decoding step, beside that of its tokens",
    OF_AUTO,
  ),
  autoRewardCost: setting(fromZero.default(0.1), "With auto: the cost of scoring a response", OF_AUTO),
};

const isCispo: Idleness = ({ lossType }) =>
  lossType === "cispo" && phrase`with ${option("lossType", "cispo")}, whose bound is ${option("cispoCap")}`;

export const objective = {
  beta: setting(fromZero.default(0), "Weight of the KL term; 0 skips the reference pass"),
  teacher: setting(text.optional(), "Model to distil on the policy's own samples; it needs the same tokenizer", {
    isPath: true,
    perRank: true,
  }),
  teacherWeight: setting(positive.default(1), "Weight of the teacher's term beside the rewards'", {
    idle: [({ teacher }) => !teacher && phrase`without ${option("teacher")}`],
  }),
  epsilon: setting(fraction.default(0.2), "Lower clipping range of the ratio", { idle: [isCispo] }),
  epsilonHigh: setting(fromZero.default(0.28), "Upper clipping range of the ratio", { idle: [isCispo] }),
  numIterations: setting(whole(1).default(1), "Steps taken on each rollout"),
  stepsPerGeneration: setting(
    whole(1).max(1024).default(1),
    "Rollouts whose prompts are sampled at once, ahead of their steps",
  ),
  lossType: setting(
    z.enum(["grpo", "dapo", "dr_grpo", "cispo"]).default("grpo"),
    "How tokens' terms are made and averaged",
  ),
  answerWeight: setting(
    z.union([fromZero, z.literal("tokens")], "expected a number from 0, or tokens").default(1),
    "Weight of the answers' loss beside the thoughts'; tokens weighs every token as plain GRPO does",
    { idle: hasOneLevel },
  ),
  importanceSamplingLevel: setting(
    z.enum(["token", "sequence"]).default("token"),
    "sequence gives each node one ratio: GSPO",
  ),
  cispoCap: setting(positive.default(5), "Largest ratio that cispo weights a token by", {
    idle: [needs("lossType", "cispo")],
  }),
  useBiasCorrectionKl: setting(off, "Weight each token's KL term by its ratio", {
    idle: [(settings) => settings.useBiasCorrectionKl === true && idleWith("beta", 0)(settings)],
  }),
  maskTruncatedCompletions: setting(off, "Give no loss to a thought or answer cut at its limit"),
  softPunishCache: setting(whole(0).default(0), "Tokens before the limit over which a length penalty falls to -1"),
  resampleRounds: setting(whole(0).default(0), "Times a step may replace its flat groups with new prompts"),
  scaleRewards: setting(scaling, "Whether answers' advantages are divided by the deviation", {
    aliases: { true: "group", false: "none" },
  }),
  scaleThoughts: setting(scaling, "Whether thoughts' advantages are divided by the deviation", { idle: hasOneLevel }),
};

const warmup = fromZero.refine(
  (steps) => steps < 1 || Number.isInteger(steps),
  "expected a whole number, or a share below 1",
);

export const optimizer = {
  learningRate: setting(
    z.union([fromZero, z.literal("auto")], "expected a number from 0, or auto").default("auto"),
    "AdamW's peak learning rate; auto chooses it from what the first update does to the model",
  ),
  lrSchedulerType: setting(z.enum(["constant", "linear", "cosine"]).default("constant"), "Rate after the warm-up", {
    aliases: { constant_with_warmup: "constant" },
  }),
  warmupSteps: setting(warmup.default(0), "Steps over which the rate rises from 0; below 1, a share of all steps"),
  adamBeta1: setting(fraction.default(0.9), "AdamW's first-moment decay"),
  adamBeta2: setting(fraction.default(0.999), "AdamW's second-moment decay"),
  adamEpsilon: setting(positive.default(1e-8), "AdamW's epsilon"),
  weightDecay: setting(fromZero.default(0), "Decoupled decay of matrices; norms and biases have none"),
  maxGradNorm: setting(fromZero.default(1), "Norm that gradients are clipped to; 0 is off"),
};
