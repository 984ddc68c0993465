/** What GRPO carries from step to step, as a checkpoint's state.json holds it. */
import { z } from "zod";
import { autoState } from "../objective/shape/chooser.js";
import type { Tree } from "../rollout/tree.js";

const numbers = z.array(z.number());
const term = z.object({
  tokens: numbers,
  positions: numbers,
  thought: z.number(),
  level: z.number(),
  advantage: z.number(),
  weight: z.number(),
  reference: numbers.optional(),
  teacher: numbers.optional(),
  old: numbers.optional(),
  isStale: z.boolean().optional(),
  sampled: numbers.optional(),
  decoded: numbers.optional(),
});

/** JSON stores NaN as null, which is read back as NaN. */
const metrics = z.record(z.string(), z.number().catch(Number.NaN));

export const grpoState = z.object({
  /** How many tokens the run has trained on. */
  tokens: z.number(),
  /** How many prompts the run has taken from the data. */
  drawn: z.number(),
  /** How many rollouts in a row have had only flat groups. */
  flatRollouts: z.number(),
  autoShape: autoState.optional(),
  /** The scored trees that `stepsPerGeneration` has sampled for later steps, with their shape and what is logged of it. */
  ahead: z
    .object({
      trees: z.array(
        z.object({ position: z.number(), tree: z.custom<Tree>((tree) => Array.isArray(Object(tree).children)) }),
      ),
      shape: numbers,
      metrics,
    })
    .optional(),
  /** What `maxStaleness` has ordered from the server for later steps. The trees are not kept, since they may be unfinished. */
  orders: z
    .array(
      z.object({
        step: z.number(),
        shape: numbers,
        prompts: z.array(z.object({ position: z.number(), key: z.array(z.union([z.string(), z.number()])) })),
      }),
    )
    .optional(),
  /** The latest rollout, if `numIterations` has later steps train on it again. */
  rollout: z
    .object({
      terms: z.array(z.array(term)),
      /** Where each tree's prompt stands among the run's, which finds its images again. */
      prompts: numbers,
      metrics,
    })
    .optional(),
});
export type GrpoState = z.output<typeof grpoState>;

/** A term of the loss for each node of each tree, and the metrics of those trees. */
export type Rollout = NonNullable<GrpoState["rollout"]>;
