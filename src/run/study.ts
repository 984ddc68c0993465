/** The stored format of a comparison's folder. docs/compare.md describes it. */
import { existsSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { readJson } from "../util/files.js";
import { runConfig } from "./format.js";

export const STUDY_FILE = "study.json";

const study = z.object({
  formatVersion: runConfig.shape.formatVersion,
  /** The metric of eval.jsonl that the arms are ranked by. */
  metric: z.string(),
  seeds: z.array(z.int().min(0)),
  arms: z.array(z.object({ name: z.string(), command: runConfig.shape.command })).min(1),
});
export type Study = z.output<typeof study>;

/** Reads study.json. Returns undefined for a folder that is no comparison's. */
export function readStudy(folder: string): Study | undefined {
  const path = join(folder, STUDY_FILE);
  return existsSync(path) ? readJson(path, study) : undefined;
}

/** An arm's folder has no dots or slashes, so that it never leaves the comparison's folder or takes the place of one of its files. */
export function armFolder(name: string): string {
  return (name.normalize().match(/[\p{L}\p{M}\p{N}_+=]+/gu) ?? []).join("-");
}

/** The folder of one run, relative to the comparison's folder. */
export function runPath(arm: string, seed: number): string {
  return join(armFolder(arm), `seed-${seed}`);
}
