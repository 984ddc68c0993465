/** What does the work: the device, the ranks, and a vLLM server, whose settings have TRL's names and defaults. */
import { z } from "zod";
import { fromZero, idleWith, needs, off, on, positive, type Rules, setting, text, whole } from "./setting.js";

const FREE: Rules = { mayChange: true };
const LOCAL: Rules = { mayChange: true, perRank: true };

const device = z.string().regex(/^(auto|cpu|cuda(:\d+)?)$/, "expected auto, cpu, cuda or cuda:N");

/** The names that `fastPaths` takes, by the engine's field for each. */
export const FAST_PATHS = { wideProduct: "fp32-logits", flash: "flash-attention", graphs: "cuda-graphs" } as const;
const fastPath = `(${Object.values(FAST_PATHS).join("|")})`;
const fastPaths = z
  .string()
  .regex(
    new RegExp(`^(none|${fastPath}(, ?${fastPath})*)$`),
    `expected none, or some of ${Object.values(FAST_PATHS).join(", ")}`,
  )
  .refine(
    (list) => !list.includes(FAST_PATHS.graphs) || list.includes(FAST_PATHS.flash),
    `${FAST_PATHS.graphs} needs ${FAST_PATHS.flash}`,
  );

export const machine = {
  device: setting(device.default("auto"), "cpu, cuda or cuda:N; auto takes a GPU if there is one", LOCAL),
  dtype: setting(
    z.enum(["auto", "float32", "bfloat16"]).default("auto"),
    "Arithmetic; auto is bfloat16 on a GPU that has it",
    FREE,
  ),
  fastPaths: setting(
    fastPaths.optional(),
    `What a GPU may use, with commas: ${Object.values(FAST_PATHS).join(", ")}, or none (default: all)`,
    LOCAL,
  ),
  threads: setting(whole(1).max(1024).optional(), "CPU threads (default: one for each physical core)", LOCAL),
  memoryGb: setting(
    positive.optional(),
    "Most memory to use, in GB (default: 80% of the machine's memory, or of a GPU's free memory)",
    LOCAL,
  ),
};

export const ranks = {
  rankTimeout: setting(
    positive.max(1e6).default(600),
    "Seconds of silence after which another rank counts as hung",
    FREE,
  ),
};

export const microBatches = {
  microBatchTokens: setting(
    whole(1).optional(),
    "Most tokens in one forward and backward pass (default: 4096, or on a GPU what its memory holds)",
    LOCAL,
  ),
};

const needsVllm = needs("useVllm", true);
const serverAddress = z
  .url({ protocol: /^https?$/, error: "Give an address such as http://localhost:8000" })
  // Settings are stored in the run folder and sent to trackers, so the address must hold no secret.
  .regex(/^[^@?#]*$/, "Give the address alone, and put a key in VLLM_API_KEY");

export const vllmServer = {
  useVllm: setting(off, "Sample on a vLLM server, and not in this process", FREE),
  vllmServerBaseUrl: setting(serverAddress.default("http://localhost:8000"), "Address of the vLLM server", {
    ...LOCAL,
    idle: [needsVllm],
  }),
  vllmServerTimeout: setting(positive.max(1e5).default(240), "Seconds to wait for a server that is down or silent", {
    ...FREE,
    idle: [needsVllm],
  }),
};

const OF_CORRECTION: Rules = { idle: [needsVllm, idleWith("vllmImportanceSamplingCorrection", false)] };

export const vllmTraining = {
  maxStaleness: setting(whole(0).max(64).default(0), "Steps by which the server may sample ahead of training", {
    ...FREE,
    idle: [needsVllm],
  }),
  vllmAdapterFolder: setting(
    text.optional(),
    "Folder through which the server gets each step's adapter (default: the temporary folder)",
    { ...LOCAL, idle: [needsVllm] },
  ),
  vllmImportanceSamplingCorrection: setting(
    on,
    "Weight the loss by the ratio of the trainer's probabilities to vLLM's",
  ),
  vllmImportanceSamplingMode: setting(
    z.enum(["token_truncate", "token_mask", "sequence_truncate", "sequence_mask"]).default("sequence_mask"),
    "Whether a token or a node has one ratio, and whether one out of bounds is clipped or set to 0",
    OF_CORRECTION,
  ),
  vllmImportanceSamplingClipMax: setting(positive.nullable().default(3), "Upper bound of that ratio", OF_CORRECTION),
  vllmImportanceSamplingClipMin: setting(
    fromZero.nullish(),
    "Lower bound of that ratio (default: none)",
    OF_CORRECTION,
  ),
};

export type VllmServerSettings = z.output<z.ZodObject<typeof vllmServer>>;
export type VllmSettings = VllmServerSettings & z.output<z.ZodObject<typeof vllmTraining>>;
