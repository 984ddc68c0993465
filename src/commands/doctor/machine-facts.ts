/** What a bug report should say of a machine, and nothing of its user. */
import { createRequire } from "node:module";
import { availableParallelism, cpus, homedir, release, type } from "node:os";
import { runTool } from "../../engine/runtime/tools.js";

const SHORTEST_SECRET = 6;

export function systemFacts(): string {
  const { version } = createRequire(import.meta.url)("../../../package.json");
  const processor = `${availableParallelism()} cores of ${cpus()[0]?.model ?? "an unknown processor"}`;
  return `grpo-ma ${version}, Node ${process.versions.node}, ${type()} ${release()} ${process.arch}, ${processor}`;
}

/** Empty without nvidia-smi, which a container may lack although its GPU works. */
export async function gpuFacts(): Promise<string> {
  const query = ["--query-gpu=name,compute_cap,memory.total,driver_version", "--format=csv,noheader"];
  const lines = (await runTool("nvidia-smi", query).catch(() => "")).trim().split("\n");
  return [...new Set(lines)].join("; ");
}

/** Errors from pip and the compiler can quote paths, and addresses with passwords. */
export function redacted(text: string): string {
  const secrets = Object.entries(process.env).flatMap(([name, value = ""]) =>
    /TOKEN|KEY|SECRET|PASSWORD/i.test(name) && value.length >= SHORTEST_SECRET ? [value] : [],
  );
  const hidden = secrets.reduce((rest, secret) => rest.replaceAll(secret, "***"), text);
  const home = homedir().replace(/\/+$/, "");
  return (home ? hidden.replaceAll(home, "~") : hidden).replace(/(?<=:\/\/)[^/\s]+@/g, "***@");
}
