/** A user's task, as an object or as a module's default export. */

import { z } from "zod";
import { messageOf, UserError } from "../util/errors.js";
import { validate } from "../util/files.js";
import type { Task } from "./task.js";

const callable = z.custom((value) => typeof value === "function", "expected a function");
const taskShape = z
  .object(
    {
      prompt: callable,
      rewards: z.record(z.string(), callable),
      batchRewards: z.record(z.string(), callable).optional(),
      weights: z.record(z.string(), z.number()).optional(),
      combine: callable.optional(),
      system: z.string().optional(),
      sections: z
        .array(z.string().regex(/^[\w-]+$/, 'expected a name such as "think", without brackets'))
        .min(2)
        .optional(),
      schema: z.object({ parse: callable }).optional(),
      metrics: callable.optional(),
      demonstration: callable.optional(),
      generate: callable.optional(),
      images: callable.optional(),
      coordinates: z.boolean().optional(),
      marks: callable.optional(),
    },
    "expected a task, { prompt, rewards }, as the default export",
  )
  .refine(
    ({ weights = {}, rewards, batchRewards }) =>
      Object.keys(weights).every((name) => name in { ...rewards, ...batchRewards }),
    { path: ["weights"], error: "names a reward that the task does not have" },
  );

export function checkTask(task: unknown, place: string): Task {
  validate(taskShape, task, place);
  return task as Task;
}

export async function importTask(path: string): Promise<Task> {
  const { createJiti } = await import("jiti");
  const task = await createJiti(import.meta.url, { fsCache: false })
    .import(path, { default: true })
    .catch((error: unknown) => {
      throw new UserError(`Cannot load the task ${path}: ${messageOf(error)}`, { cause: error });
    });
  return checkTask(task, path);
}
