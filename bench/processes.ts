/** Runs each arm of the benchmark in a process of its own, and prints tables. */
import { execFileSync } from "node:child_process";
import { must } from "../dist/util/errors.js";
import type { Job, Place, Result } from "./workloads.js";

export const FOLDER = "runs/bench";

export function output([command, ...args]: string[], env?: Job["env"]): string {
  const options = { encoding: "utf8", env: { ...process.env, ...env } } as const;
  return execFileSync(must(command), args, { ...options, stdio: ["ignore", "pipe", "inherit"] }).trim();
}

export const python = (): string => output(["bash", "scripts/peers.sh"]);

export function runJob<Printed = Result>(job: Partial<Job> & Place, peer?: string): Printed {
  const script = job.trainer === "peer" ? [python(), "bench/peers.py"] : ["node_modules/.bin/jiti", "bench/ours.ts"];
  return JSON.parse(output([...script, JSON.stringify({ ...job, peer })], job.env));
}

/** Returns the median of the steps after the first, or the slower of the middle two. */
export function typicalStep({ steps }: Result): Result["steps"][number] {
  const warm = steps.slice(1).sort((a, b) => a.total - b.total);
  return must(warm[Math.floor(warm.length / 2)]);
}

export const printRow = (...cells: (string | number)[]): void => console.log(`| ${cells.join(" | ")} |`);

export function printHeader(title: string, ...columns: string[]): void {
  console.log(`\n${title}\n`);
  printRow(...columns);
  printRow(...columns.map(() => "---"));
}
