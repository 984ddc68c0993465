/** Sampling on a vLLM server. The names and defaults are TRL's. */
import { z } from "zod";
import { fromZero, positive, text } from "./fields.js";

export const vllmServer = {
  useVllm: z.boolean().default(false).describe("Sample on a vLLM server, and not in this process"),
  vllmServerBaseUrl: z
    .url({ protocol: /^https?$/, error: "Give an address such as http://localhost:8000" })
    // Settings are stored in the run folder and sent to trackers.
    .regex(/^[^@?#]*$/, "Give the address alone, and put a key in VLLM_API_KEY")
    .default("http://localhost:8000")
    .describe("Address of the vLLM server"),
  vllmServerTimeout: positive.max(1e5).default(240).describe("Seconds to wait for a server that is down or silent"),
};

export const vllmTraining = {
  vllmAdapterFolder: text
    .optional()
    .describe("Folder through which the server gets each step's adapter (default: the temporary folder)"),
  vllmImportanceSamplingCorrection: z
    .boolean()
    .default(true)
    .describe("Weight the loss by the ratio of the trainer's probabilities to vLLM's"),
  vllmImportanceSamplingMode: z
    .enum(["token_truncate", "token_mask", "sequence_truncate", "sequence_mask"])
    .default("sequence_mask")
    .describe("Whether a token or a node has one ratio, and whether one out of bounds is clipped or set to 0"),
  vllmImportanceSamplingClipMax: positive.nullable().default(3).describe("Upper bound of that ratio"),
  vllmImportanceSamplingClipMin: fromZero.nullish().describe("Lower bound of that ratio (default: none)"),
};

export type VllmServerSettings = z.output<z.ZodObject<typeof vllmServer>>;
export type VllmSettings = VllmServerSettings & z.output<z.ZodObject<typeof vllmTraining>>;
