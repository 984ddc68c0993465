/** What does the work. */
import { z } from "zod";
import { positive, whole } from "./fields.js";

export const machine = {
  device: z
    .string()
    .regex(/^(auto|cpu|cuda(:\d+)?)$/, "expected auto, cpu, cuda or cuda:N")
    .default("auto")
    .describe("cpu, cuda or cuda:N; auto takes a GPU if there is one"),
  dtype: z
    .enum(["auto", "float32", "bfloat16"])
    .default("auto")
    .describe("Arithmetic; auto is bfloat16 on a GPU that has it"),
  threads: whole(1).max(1024).optional().describe("CPU threads (default: one for each physical core)"),
  memoryGb: positive
    .optional()
    .describe("Memory budget in GB (default: 80% of the machine's memory, or of a GPU's free memory)"),
};

export const ranks = {
  rankTimeout: positive.max(1e6).default(600).describe("Seconds of silence after which another rank counts as hung"),
};

export const microBatches = {
  microBatchTokens: whole(1).default(4096).describe("Most tokens in one forward and backward pass"),
};
