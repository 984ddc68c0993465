import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { userCache } from "../../util/folders.js";

export function engineCache(): string {
  return process.env.GRPO_MA_CACHE || join(userCache(), "grpo-ma");
}

/** Runs a program to its end, without the Hub's token. A failure throws the last lines that it printed. */
export async function runTool(program: string, args: string[]): Promise<string> {
  const { HF_TOKEN: _, ...env } = process.env;
  try {
    return (await promisify(execFile)(program, args, { env, maxBuffer: 2 ** 26 })).stdout;
  } catch (error) {
    const { stderr, message } = error as { stderr?: string; message: string };
    throw new Error((stderr?.trim() || message).split("\n").slice(-8).join("\n"));
  }
}

export function toolWorks(program: string, args: string[]): Promise<boolean> {
  return runTool(program, args).then(
    () => true,
    () => false,
  );
}
