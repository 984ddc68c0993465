/** How a row becomes the model's input. */
import { z } from "zod";
import { text, whole } from "./fields.js";

export const messages = {
  systemPrompt: text.optional().describe("System message for prompts that have none"),
};

export const prompts = {
  maxPromptTokens: whole(1).optional().describe("Longest prompt (default: what the model's context leaves)"),
  longPrompts: z.enum(["refuse", "skip"]).default("refuse").describe("What to do with a prompt over the limit"),
};
