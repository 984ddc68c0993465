/** Which model to start from, which of its weights learn, and how it is exported. */
import { z } from "zod";
import { fraction, idleWith, off, on, positive, type Rules, setting, text, whole } from "./setting.js";

const PATH: Rules = { isPath: true, perRank: true };
const OF_LORA: Rules = { idle: [idleWith("usePeft", false)] };

export const source = {
  model: setting(text, "Hub id, model folder, checkpoint or run folder", PATH),
  revision: setting(text.optional(), "Branch, tag or commit of a Hub model (default: main)"),
  adapter: setting(text.optional(), "PEFT LoRA adapter, checkpoint or run folder to start from", PATH),
  loadIn4bit: setting(off, "Quantise the frozen weights to NF4 as they are read (QLoRA)", { inherit: ["form"] }),
  loadIn8bit: setting(off, "Quantise the frozen weights to int8 as they are read", { inherit: ["form"] }),
};

export const lora = {
  usePeft: setting(on, "Train a LoRA adapter; when off, every weight is trained"),
  loraR: setting(whole(1).optional(), "LoRA rank (default: 16, or the adapter's)", OF_LORA),
  loraAlpha: setting(positive.optional(), "LoRA alpha (default: twice the rank, or the adapter's)", OF_LORA),
  loraDropout: setting(fraction.default(0), "Dropout on LoRA's input", OF_LORA),
  loraTargetModules: setting(z.array(text).min(1).optional(), "Layers that get LoRA, such as q_proj (default: all)", {
    ...OF_LORA,
    aliases: { "all-linear": undefined },
  }),
  trainVisionTower: setting(off, "Train the vision tower and its merger too"),
};

export const exporting = {
  out: setting(text, "Model folder or GGUF file to create"),
  format: setting(z.enum(["safetensors", "gguf"]).default("safetensors"), "gguf is one file, for llama.cpp and Ollama"),
  saveDtype: setting(
    z.enum(["float32", "bfloat16", "float16", "q8_0"]).default("float32"),
    "Type of the saved weights; the narrow ones round small changes away, and the last two are for GGUF",
  ),
  systemPrompt: setting(text.optional(), "System message for conversations that have none (default: the run's)"),
};
