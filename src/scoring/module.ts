/** A user's task, as an object or as a module's default export. */

import { closest, distance } from "fastest-levenshtein";
import { z } from "zod";
import { isObject } from "../data/row.js";
import { messageOf, phraseOf, UserError } from "../util/errors.js";
import { validate } from "../util/files.js";
import { phrase } from "../util/phrase.js";
import type { Task } from "./task.js";

export const callable = z.custom((value) => typeof value === "function", "expected a function");
const taskShape = z
  .object(
    {
      prompt: callable,
      rewards: z.record(z.string(), callable).optional(),
      batchRewards: z.record(z.string(), callable).optional(),
      pure: z.union([z.boolean(), z.array(z.string())], "expected true, or the names of rewards").optional(),
      weights: z.record(z.string(), z.number()).optional(),
      combine: callable.optional(),
      system: z.string().optional(),
      sections: z
        .array(z.string().regex(/^[\w-]+$/, 'expected a name such as "think", without brackets'))
        .refine((names) => names.length !== 1, "expected two or more, or [] for a response with no tags")
        .optional(),
      schema: z.object({ parse: callable }).optional(),
      metrics: callable.optional(),
      demonstration: callable.optional(),
      generate: callable.optional(),
      images: callable.optional(),
      coordinates: z.boolean().optional(),
      marks: callable.optional(),
      // open-agent.ts checks these four.
      tools: z.unknown().optional(),
      mcpServers: z.unknown().optional(),
      respond: z.unknown().optional(),
      environment: z.unknown().optional(),
    },
    "expected a task, { prompt, rewards }, as the default export",
  )
  .refine(({ rewards, batchRewards }) => rewards ?? batchRewards, {
    path: ["rewards"],
    error: "expected functions by name, here or in batchRewards",
  })
  .refine(
    ({ weights = {}, rewards, batchRewards }) =>
      Object.keys(weights).every((name) => name in { ...rewards, ...batchRewards }),
    { path: ["weights"], error: "names a reward that the task does not have" },
  )
  .refine(({ pure, rewards = {} }) => !Array.isArray(pure) || pure.every((name) => name in rewards), {
    path: ["pure"],
    error: "names a reward that is not among the task's rewards",
  });

/**
 * A sentence for each key that means nothing to us. These are no errors, since a task may keep helpers and state in
 * keys of its own.
 */
export function strayKeys(task: unknown): string[] {
  const known = Object.keys(taskShape.shape);
  return Object.keys(isObject(task) ? task : {})
    .filter((key) => !known.includes(key) && !key.startsWith("_"))
    .map((key) => {
      const nearest = closest(key, known);
      const advice =
        distance(key, nearest) <= nearest.length / 2
          ? `Did you mean "${nearest}"?`
          : `A task's keys are ${known.join(", ")}; start one of your own with "_".`;
      return `The task's key "${key}" is ignored. ${advice}`;
    });
}

export function checkTask(task: unknown, place: string): Task {
  try {
    validate(taskShape, task, place);
  } catch (error) {
    throw new UserError([messageOf(error), ...strayKeys(task)].join("\n"));
  }
  return task as Task;
}

export async function importTask(path: string): Promise<Task> {
  const { createJiti } = await import("jiti");
  const task = await createJiti(import.meta.url, { fsCache: false })
    .import(path, { default: true })
    .catch((error: unknown) => {
      throw new UserError(phrase`Cannot load the task ${path}: ${phraseOf(error)}`, { cause: error });
    });
  return checkTask(task, path);
}
