/** Checksums of the code behind a run's rewards, so that scores under different rewards are never compared. */
import { hash } from "node:crypto";
import { readFileSync, statSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import type { LoadedTask } from "../scoring/loaded-task.js";
import { scriptImports } from "../scoring/module.js";
import type { Task } from "../scoring/task.js";
import { must } from "../util/errors.js";
import { checksumOf } from "../util/files.js";

const isFile = (path: string): boolean => statSync(path, { throwIfNoEntry: false })?.isFile() ?? false;

/** The files of a dotted name such as a.b, which are a/__init__.py and a/b.py or a/b/__init__.py. */
function pythonModule(folder: string, name: string): string[] {
  const parts = name.split(".").filter(Boolean);
  const paths = parts.map((_, i) => join(folder, ...parts.slice(0, i + 1)));
  return paths.flatMap((path) => [`${path}.py`, join(path, "__init__.py")]).filter(isFile);
}

/** The files that a Python module imports from its own folder or from `root`, where Python looks first. */
function pythonImports(path: string, text: string, root: string): string[] {
  const statements = text.matchAll(/^[ \t]*(?:from[ \t]+(\.*)([\w.]*)[ \t]+)?import[ \t]+(\([^)]*\)|.*)/gm);
  return Array.from(statements).flatMap(([, dots = "", from = "", list = ""]) => {
    const folder = dots ? resolve(path, ...Array.from(dots, () => "..")) : root;
    return (list.match(/[\w.]+|\*/g) ?? []).flatMap((name) => pythonModule(folder, `${from}.${name}`));
  });
}

/** These files, and the user's own files that they import. Installed packages are not followed. */
function withImports(entries: readonly string[], root = "."): string[] {
  const found = new Set(entries);
  for (const path of found) {
    const text = readFileSync(path, "utf8");
    for (const imported of path.endsWith(".py") ? pythonImports(path, text, root) : scriptImports(path, text))
      found.add(imported);
  }
  return [...found];
}

/** The files of FILE.py:FUNCTION, MODULE:FUNCTION or FILE.json. A reward model has none. */
function filesOfFunction(spec: string): string[] {
  const name = spec.replace(/:[^:]*$/, "");
  if (isFile(name)) return withImports([resolve(name)], dirname(resolve(name)));
  return name === spec ? [] : withImports(pythonModule(resolve(), name), resolve());
}

/** The source text of a task's rewards, which stands for a task that has no file. */
export function textOfRewards({ rewards, batchRewards, groupRewards, weights, combine, metrics }: Task): string {
  const asText = (_: string, value: unknown): unknown => (typeof value === "function" ? String(value) : value);
  return JSON.stringify({ rewards, batchRewards, groupRewards, weights, combine, metrics }, asText);
}

/** By file, or by name for a task that has none. `functions` are those of --reward-funcs and --tools. */
export function rewardChecksums(tasks: readonly LoadedTask[], functions: readonly string[]): Record<string, string> {
  const modules = tasks.filter(({ origin }) => origin === "module").map(({ name }) => name);
  const files = [...withImports(modules), ...functions.flatMap(filesOfFunction)];
  const others = tasks.flatMap(({ origin, name, task, revision = 1 }) =>
    origin === "module"
      ? []
      : [[name, origin === "object" ? hash("sha256", textOfRewards(task)) : `revision ${revision}`]],
  );
  return Object.fromEntries([...files.map((path) => [path, checksumOf(path)]), ...others]);
}

/** The names of the code that has been edited. A file that has only moved has the same checksum under another name. */
export function editedCode(before: Record<string, string>, now: Record<string, string>): string[] {
  const present = new Set(Object.values(now));
  return Object.keys(before).filter((name) =>
    name in now ? now[name] !== before[name] : !present.has(must(before[name])),
  );
}
