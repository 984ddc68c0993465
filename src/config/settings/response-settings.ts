/** The form of a response, how its tokens are drawn, and how its rewards are called. */
import { z } from "zod";
import { option, phrase } from "../../util/phrase.js";
import { needsTask } from "./data-settings.js";
import { type Idleness, idleWith, off, on, positive, type Rules, setting, whole, withNoThought } from "./setting.js";

const FORM: Rules = { inherit: ["form"] };
const CODE: Rules = { isPath: true, perRank: true, inherit: ["task"] };

export const form = {
  think: setting(on, "Have a thought before the answer", FORM),
  responseForm: setting(
    z.enum(["tagged", "reasoning"]).default("tagged"),
    "reasoning is the form of Qwen3 and R1: a thought in <think>, then an answer in prose",
    FORM,
  ),
};

const toolSpec = z.string().regex(/.:\w+$|\.json$/, "expected FILE.py:FUNCTION, MODULE:FUNCTION or FILE.json");
const branchPlaces = z
  .array(z.enum(["thought", "result"]))
  .min(1)
  .max(8)
  .refine((places) => !places.includes("thought", 1), "only the first thought branches, so thought must come first");

export const episodes = {
  tools: setting(
    z.array(toolSpec).min(1).optional(),
    "More tools for the task: Python functions as FILE.py:FUNCTION, or a FILE.json of MCP servers",
    CODE,
  ),
  maxTurns: setting(whole(1).max(100).default(4), "Most turns of the model in an episode", FORM),
  branchAfter: setting(
    branchPlaces.optional(),
    "Where an episode splits into --answers branches: the first thought (default), and each result listed",
    { inherit: ["task"], idle: [idleWith("algorithm", "grpo")] },
  ),
  maxResultTokens: setting(whole(1).default(1024), "Most tokens added between two turns; longer results are cut", FORM),
  toolTimeout: setting(positive.max(1e6).default(60), "Seconds that one call of a tool, or of respond, may take", {
    mayChange: true,
  }),
};

const breakPoint = z.string().regex(/^.+=[1-9]\d*$/s, "expected TEXT=N, as in </think>=4");

export const responses = {
  seed: setting(whole(0).default(0), "Seed of every random choice"),
  algorithm: setting(
    z.enum(["grpo-ma", "grpo"]).default("grpo-ma"),
    "grpo does not split a response after its thought",
    {
      inherit: ["use"],
    },
  ),
  breaks: setting(
    z.union([breakPoint, z.array(breakPoint).min(1).max(8)]).optional(),
    "Split into N branches after TEXT, as TEXT=N, in place of --answers; repeat for a deeper tree",
    { flag: "repeated", inherit: ["use"] },
  ),
  tags: setting(
    z.enum(["free", "guided"]).default("free"),
    "guided writes the opening tags and closes a cut thought",
    FORM,
  ),
  maxThoughtTokens: setting(whole(1).default(768), "Most tokens sampled for a thought", {
    ...FORM,
    idle: [withNoThought],
  }),
  maxAnswerTokens: setting(whole(1).default(256), "Most tokens sampled for an answer", FORM),
  ...episodes,
};

const isGreedy = idleWith("temperature", 0);
const isGreedyEval: Idleness = ({ passAt, samples }) =>
  Array.isArray(passAt) &&
  passAt.length === 0 &&
  !samples &&
  phrase`without ${option("passAt")} or ${option("samples")}, since accuracy is greedy`;

export const siblings = {
  siblingSampling: setting(
    z.enum(["independent", "stratified"]).default("independent"),
    "stratified spreads siblings evenly over what the model might write; each is still an exact sample",
    { idle: [isGreedy, ({ samples }) => samples === 1 && phrase`without ${option("samples")}`] },
  ),
};

export const sampling = {
  temperature: setting(positive.default(1), "Sampling temperature", { idle: [isGreedyEval] }),
  topK: setting(whole(0).default(0), "Sample from the k likeliest tokens; 0 is off", {
    idle: [isGreedyEval, isGreedy],
    aliases: { "-1": 0 },
  }),
  topP: setting(positive.max(1).default(1), "Sample from the likeliest tokens that reach this probability", {
    idle: [isGreedyEval, isGreedy],
  }),
};

const rewardSpec = z
  .string()
  .regex(/.:\w+$|^[^:]+(?<!\.py)$/, "expected FILE.py:FUNCTION, MODULE:FUNCTION or a reward model");

export const rewards = {
  rewardFuncs: setting(
    z.array(rewardSpec).min(1).optional(),
    "Python reward functions with TRL's signature, as FILE.py:FUNCTION, or reward models",
    CODE,
  ),
  rewardWeights: setting(z.array(z.number()).optional(), "A weight for each of --reward-funcs", { inherit: ["task"] }),
  rewardTimeout: setting(positive.max(1e6).default(120), "Seconds that one call of a reward may take", {
    mayChange: true,
  }),
  rewardConcurrency: setting(whole(1).default(16), "Calls of rewards that may run at once", { mayChange: true }),
  unsafeNoSandbox: setting(off, "Run the code task's programs with no sandbox", {
    mayChange: true,
    idle: [(settings) => settings.unsafeNoSandbox === true && needsTask("code")(settings)],
  }),
};
