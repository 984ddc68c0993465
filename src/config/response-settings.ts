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
};

export const sampling = {
  temperature: positive.default(1).describe("Sampling temperature"),
  topK: whole(0).default(0).describe("Sample from the k likeliest tokens; 0 is off"),
  topP: positive.max(1).default(1).describe("Sample from the likeliest tokens that reach this probability"),
};
