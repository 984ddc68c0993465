/** The form of a response, and how its tokens are drawn. */
import { z } from "zod";
import { positive, whole } from "./fields.js";

const breakPoint = z.string().regex(/^.+=[1-9]\d*$/s, "expected TEXT=N, as in </think>=4");

export const form = {
  think: z.boolean().default(true).describe("Have a thought before the answer"),
  responseForm: z
    .enum(["tagged", "reasoning"])
    .default("tagged")
    .describe("reasoning is the form of Qwen3 and R1: a thought in <think>, then an answer in prose"),
};

export const episodes = {
  tools: z
    .array(z.string().regex(/.:\w+$|\.json$/, "expected FILE.py:FUNCTION, MODULE:FUNCTION or FILE.json"))
    .min(1)
    .optional()
    .describe("More tools for the task: Python functions as FILE.py:FUNCTION, or a FILE.json of MCP servers"),
  maxTurns: whole(1).max(100).default(4).describe("Most turns of the model in an episode"),
  branchAfter: z
    .array(z.enum(["thought", "result"]))
    .min(1)
    .max(8)
    .refine((places) => !places.includes("thought", 1), "only the first thought branches, so thought must come first")
    .optional()
    .describe("Where an episode splits into --answers branches: the first thought (default), and each result listed"),
  maxResultTokens: whole(1).default(1024).describe("Most tokens added between two turns; longer results are cut"),
  toolTimeout: positive.max(1e6).default(60).describe("Seconds that one call of a tool, or of respond, may take"),
};

export const responses = {
  seed: whole(0).default(0).describe("Seed of every random choice"),
  algorithm: z
    .enum(["grpo-ma", "grpo"])
    .default("grpo-ma")
    .describe("grpo does not split a response after its thought"),
  breaks: z
    .union([breakPoint, z.array(breakPoint).min(1).max(8)])
    .optional()
    .meta({
      flag: "repeated",
      description: "Split into N branches after TEXT, as TEXT=N, in place of --answers; repeat for a deeper tree",
    }),
  tags: z.enum(["free", "guided"]).default("free").describe("guided writes the opening tags and closes a cut thought"),
  maxThoughtTokens: whole(1).default(768).describe("Most tokens sampled for a thought"),
  maxAnswerTokens: whole(1).default(256).describe("Most tokens sampled for an answer"),
  ...episodes,
};

export const siblings = {
  siblingSampling: z
    .enum(["independent", "stratified"])
    .default("independent")
    .describe("stratified spreads siblings evenly over what the model might write; each is still an exact sample"),
};

export const sampling = {
  temperature: positive.default(1).describe("Sampling temperature"),
  topK: whole(0).default(0).describe("Sample from the k likeliest tokens; 0 is off"),
  topP: positive.max(1).default(1).describe("Sample from the likeliest tokens that reach this probability"),
};
