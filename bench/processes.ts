/** Each arm of a benchmark runs in a process of its own. */
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { must } from "../dist/util/errors.js";
import { buildFolder } from "../dist/util/folders.js";
import type { Result } from "./workloads.js";

export const FOLDER = "runs/bench";

export function output(command: string, ...args: string[]): string {
  return execFileSync(command, args, { encoding: "utf8", stdio: ["ignore", "pipe", "inherit"] }).trim();
}

export const python = output("bash", "scripts/peers.sh");

export const runScript = (name: string, input: object): string =>
  output("node_modules/.bin/jiti", `bench/${name}`, JSON.stringify(input));

export function typicalStep({ steps }: Result): Result["steps"][number] {
  const counted = steps.slice(steps.length > 1 ? 1 : 0).sort((a, b) => a.total - b.total);
  return must(counted[Math.floor(counted.length / 2)]);
}

export async function modelOf(shape: string): Promise<string> {
  const model = join(FOLDER, shape);
  if (!existsSync(model))
    await buildFolder(model, (folder) => void output(python, "bench/make_model.py", shape, folder));
  return model;
}
