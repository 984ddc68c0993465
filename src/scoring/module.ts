/** Loads and checks a user's task, which is an object or a module's default export. */
import { hash } from "node:crypto";
import { readFileSync, realpathSync, statSync } from "node:fs";
import { createRequire, register } from "node:module";
import { dirname, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { closest, distance } from "fastest-levenshtein";
import { z } from "zod";
import { isObject } from "../data/row.js";
import { blameAsync, messageOf, UserError } from "../util/errors.js";
import { validate } from "../util/files.js";
import { rewardsOf, type Task } from "./task.js";

export const callable = z.custom((value) => typeof value === "function", "expected a function");
const taskShape = z
  .object(
    {
      prompt: callable.optional(),
      rollout: callable.optional(),
      rewards: z.record(z.string(), callable).optional(),
      batchRewards: z.record(z.string(), callable).optional(),
      groupRewards: z.record(z.string(), callable).optional(),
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
      // agents/open-agent.ts checks the keys from here on.
      tools: z.unknown().optional(),
      toolsContext: z.unknown().optional(),
      mcpServers: z.unknown().optional(),
      respond: z.unknown().optional(),
      environment: z.unknown().optional(),
    },
    "expected a task, { prompt, rewards }, as the default export",
  )
  .refine(({ prompt, rollout }) => !prompt !== !rollout, {
    path: ["prompt"],
    error: "expected a function, or else a rollout, and not both",
  })
  .refine(({ rewards, batchRewards, groupRewards }) => rewards ?? batchRewards ?? groupRewards, {
    path: ["rewards"],
    error: "expected functions by name, here or in batchRewards or groupRewards",
  })
  .refine(({ weights = {}, ...task }) => Object.keys(weights).every((name) => name in rewardsOf(task as Task)), {
    path: ["weights"],
    error: "names a reward that the task does not have",
  })
  .refine(({ pure, rewards = {} }) => !Array.isArray(pure) || pure.every((name) => name in rewards), {
    path: ["pure"],
    error: "names a reward that is not among the task's rewards",
  });

/**
 * Returns a warning for each key that is not part of a task. Such a key is no error, since a task may keep helpers
 * and state in keys of its own.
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

const SCRIPT_ENDINGS = ["", ".ts", ".mts", ".js", ".mjs", ".cjs", ".json", "/index.ts", "/index.js"];

/** The files that a script may mean by its relative imports. TypeScript writes "./a.js" for a.ts. */
export function scriptImports(path: string, text: string): string[] {
  const isFile = (name: string): boolean => statSync(name, { throwIfNoEntry: false })?.isFile() ?? false;
  return Array.from(text.matchAll(/\b(?:from|import|require)\s*\(?\s*["'`](\.\.?\/[^"'`]*)/g)).flatMap(
    ([, name = ""]) => {
      const names = [...SCRIPT_ENDINGS.map((ending) => name + ending), name.replace(/\.([cm]?)js$/, ".$1ts")];
      return names.map((one) => resolve(dirname(path), one)).find(isFile) ?? [];
    },
  );
}

/** Gives a module, and each file that it imports, a version that changes when it or any of its imports is edited. */
function versionsOf(entry: string): [path: string, version: string][] {
  const files = new Map<string, { checksum: string; imports: string[] }>();
  const withImports = (start: string): string[] => {
    const found = new Set([start]);
    for (const path of found) {
      if (!files.has(path)) {
        const text = readFileSync(path, "utf8");
        const imports = scriptImports(path, text).map((name) => realpathSync(name));
        files.set(path, { checksum: hash("sha256", text), imports });
      }
      for (const imported of files.get(path)?.imports ?? []) found.add(imported);
    }
    return [...found];
  };
  const checksums = (path: string): unknown[] => withImports(path).map((name) => files.get(name)?.checksum);
  return withImports(realpathSync(entry)).map((path) => [path, hash("sha256", checksums(path).join())]);
}

/** The version of each file when a task was last loaded from it. */
const loadedVersions = new Map<string, string>();

/** Makes Node and jiti forget those of a module's files that have been edited since this process loaded them. */
function forgetEdited(entry: string): void {
  const versions = versionsOf(entry);
  const edited = versions.filter(([path, version]) => (loadedVersions.get(path) ?? version) !== version);
  for (const [path, version] of versions) loadedVersions.set(path, version);
  if (edited.length === 0) return;
  // TypeScript, CommonJS and JSON are kept in this cache, and ES modules in one that only a hook can get around.
  for (const [path] of edited) delete createRequire(import.meta.url).cache[path];
  const data = edited.map(([path, version]) => [pathToFileURL(path).href, version]);
  // The path goes through dist/, so that it holds from src/ too.
  register("../../dist/scoring/import-hook.js", import.meta.url, { data });
}

export async function importTask(path: string): Promise<Task> {
  const { createJiti } = await import("jiti");
  const task = await blameAsync(`Cannot load the task ${path}`, () => {
    const jiti = createJiti(import.meta.url, { fsCache: false });
    // The path may name a folder with an index file.
    forgetEdited(jiti.resolve(path));
    return jiti.import(path, { default: true });
  });
  return checkTask(task, path);
}
