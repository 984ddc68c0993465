/** A run travels with its project. Its config holds absolute paths, and `out` says where the folder was when they were written. */
import { existsSync } from "node:fs";
import { isAbsolute, relative, resolve } from "node:path";
import picomatch from "picomatch";
import { rulesFor } from "../config/options.js";
import type { RunConfig } from "./format.js";

/** Whether the files are there that a value such as rows.jsonl, rewards.py:correct, FOLDER:test or data/*.csv names. */
export function isPresent(path: string): boolean {
  const { base, isGlob } = picomatch.scan(path);
  return [path, path.replace(/(:[\w.-]+){1,2}$/, ""), ...(isGlob ? [base] : [])].some(existsSync);
}

function mapPaths(value: unknown, change: (path: string) => string): unknown {
  if (typeof value === "string") return isAbsolute(value) ? change(value) : value;
  if (Array.isArray(value)) return value.map((item) => mapPaths(item, change));
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([name, item]) => [name, mapPaths(item, change)]));
}

/** The config of a run that now stands in `folder`. A file that has moved along with the run is taken from its new place. */
export function relocated(config: RunConfig, folder: string): RunConfig {
  const [before, now] = [String(config.out), resolve(folder)];
  if (!isAbsolute(before) || before === now) return config;
  const follow = (path: string): string => {
    const moved = resolve(now, relative(before, path));
    return isPresent(moved) ? moved : path;
  };
  const paths = Object.entries(config).filter(([key]) => rulesFor(config.command, key).isPath);
  return { ...config, ...Object.fromEntries(paths.map(([key, value]) => [key, mapPaths(value, follow)])), out: now };
}
