/** Which model to start from, and which of its weights learn. */
import { z } from "zod";
import { fraction, positive, text, whole } from "./fields.js";

export const source = {
  model: text.describe("Hub id, model folder, checkpoint or run folder"),
  revision: text.optional().describe("Branch, tag or commit of a Hub model (default: main)"),
  adapter: text.optional().describe("PEFT LoRA adapter, checkpoint or run folder to start from"),
};

export const lora = {
  usePeft: z.boolean().default(true).describe("Train a LoRA adapter; when off, every weight is trained"),
  loraR: whole(1).optional().describe("LoRA rank (default: 64, or the adapter's)"),
  loraAlpha: positive.optional().describe("LoRA alpha (default: twice the rank, or the adapter's)"),
  loraDropout: fraction.default(0).describe("Dropout on LoRA's input"),
  loraTargetModules: z.array(text).min(1).optional().describe("Layers that get LoRA, such as q_proj (default: all)"),
  trainVisionTower: z.boolean().default(false).describe("Train the vision tower and its merger too"),
};
