/** How rewards are called. */
import { z } from "zod";
import { positive, whole } from "./fields.js";

export const rewards = {
  rewardFuncs: z
    .array(z.string().regex(/.:\w+$|^[^:]+(?<!\.py)$/, "expected FILE.py:FUNCTION, MODULE:FUNCTION or a reward model"))
    .min(1)
    .optional()
    .describe("Python reward functions with TRL's signature, as FILE.py:FUNCTION, or reward models"),
  rewardWeights: z.array(z.number()).optional().describe("A weight for each of --reward-funcs"),
  rewardTimeout: positive.max(1e6).default(120).describe("Seconds that one call of a reward may take"),
  rewardConcurrency: whole(1).default(16).describe("Calls of rewards that may run at once"),
  unsafeNoSandbox: z.boolean().default(false).describe("Run the code task's programs with no sandbox"),
};
