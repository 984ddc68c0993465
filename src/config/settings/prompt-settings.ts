/** How a row becomes the model's input. */
import { z } from "zod";
import { text, whole } from "./fields.js";

export const messages = {
  systemPrompt: text.optional().describe("System message for prompts that have none"),
};

/** The variables that each prompt sets for itself. */
const PER_PROMPT = ["messages", "add_generation_prompt", "continue_final_message"];

export const prompts = {
  chatTemplateKwargs: z
    .record(z.string(), z.unknown(), 'expected a JSON object, such as {"enable_thinking": false}')
    .refine((kwargs) => !PER_PROMPT.some((key) => key in kwargs), `each prompt sets ${PER_PROMPT.join(", ")} itself`)
    .optional()
    .meta({ flag: "json", description: 'Variables for the chat template, such as {"enable_thinking": false}' }),
  maxPromptTokens: whole(1).optional().describe("Longest prompt (default: what the model's context leaves)"),
  longPrompts: z.enum(["refuse", "skip"]).default("refuse").describe("What to do with a prompt over the limit"),
};
