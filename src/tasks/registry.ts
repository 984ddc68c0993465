import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { createJiti } from "jiti";
import { z } from "zod";
import { messageOf, UserError } from "../base/errors.js";
import { validate } from "../base/files.js";
import { arithmetic } from "./arithmetic.js";
import { math } from "./math.js";
import type { Task } from "./task.js";

const BUILT_IN = new Map<string, unknown>(Object.entries({ math, arithmetic }));

const callable = z.custom((value) => typeof value === "function", "expected a function");
const taskShape = z
  .object(
    {
      prompt: callable,
      rewards: z.record(z.string(), callable).refine((all) => Object.keys(all).length > 0, "expected at least one"),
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
    },
    "expected a task, { prompt, rewards }, as the default export",
  )
  .refine((task) => Object.keys(task.weights ?? {}).every((name) => Object.hasOwn(task.rewards, name)), {
    path: ["weights"],
    error: "names a reward that the task does not have",
  });

/** How a run's config names a task that was passed as an object. */
export const OBJECT_TASK = "(object)";

export interface NamedTask {
  task: Task;
  /** A built-in name, a module's absolute path, or OBJECT_TASK. */
  name: string;
}

async function importTask(path: string): Promise<unknown> {
  try {
    return await createJiti(import.meta.url, { fsCache: false }).import(path, { default: true });
  } catch (error) {
    throw new UserError(`Cannot load the task ${path}: ${messageOf(error)}`, { cause: error });
  }
}

export async function loadTask(source: string | object): Promise<NamedTask> {
  if (typeof source !== "string") {
    validate(taskShape, source, "The task");
    return { task: source as Task, name: OBJECT_TASK };
  }
  if (BUILT_IN.has(source)) return { task: BUILT_IN.get(source) as Task, name: source };
  if (source === OBJECT_TASK) throw new UserError("This run's task was passed as an object. Give the task again.");
  if (!existsSync(source)) {
    throw new UserError(`The task "${source}" is neither a file nor one of: ${[...BUILT_IN.keys()].join(", ")}.`);
  }
  const task = await importTask(resolve(source));
  validate(taskShape, task, source);
  return { task: task as Task, name: resolve(source) };
}
