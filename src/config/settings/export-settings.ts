/** What `export` writes. */
import { z } from "zod";
import { text } from "./fields.js";
import { messages, prompts } from "./prompt-settings.js";

export const exporting = {
  out: text.describe("Model folder or GGUF file to create"),
  format: z.enum(["safetensors", "gguf"]).default("safetensors").describe("gguf is one file, for llama.cpp and Ollama"),
  saveDtype: z
    .enum(["float32", "bfloat16", "float16", "q8_0"])
    .default("float32")
    .describe("Type of the saved weights; the narrow ones round small changes away, and the last two are for GGUF"),
  systemPrompt: messages.systemPrompt.describe("System message for conversations that have none (default: the run's)"),
  chatTemplateKwargs: prompts.chatTemplateKwargs,
};
