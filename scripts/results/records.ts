/** The numbers that docs/results.md is made from, as results/ holds them. */
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { cpus } from "node:os";
import { join } from "node:path";
import type { Plan } from "../../dist/commands/plan.js";

/** For each prompt and each of its thoughts, how many of `answers` answers were right. */
export interface ValuesRecord {
  answers: number;
  right: number[][];
}

/** Steps of several shapes on the same prompts, none of which changed the model. */
export interface GradientsRecord {
  machine: string;
  plan: Plan;
  /** The mean product of two steps' gradients, each a mean over the shapes. It estimates the true one's square. */
  signal: number;
  /** For each step: the gradient's product with the mean of all other steps', its own square, and the step's time. */
  shapes: Record<string, Record<"along" | "square" | "seconds", number[]>>;
}

export interface RunRecord {
  machine: string;
  /** At each evaluation: the step, the seconds of training so far, and the score. */
  scores: [step: number, seconds: number, score: number][];
  gradientSpikes: number;
  noZeroRate: number;
  /** K and M, as means over the steps. */
  thoughts: number;
  answers: number;
}

/** A study's runs, by arm and then by seed. */
export type StudyRecord = Record<string, Record<string, RunRecord>>;

const FOLDER = join(import.meta.dirname, "../../results");

export const machine = (): string => `${cpus().length} cores of ${cpus()[0]?.model}`;

export function readRecord<T>(name: string): T | undefined {
  const path = join(FOLDER, `${name}.json`);
  return existsSync(path) ? JSON.parse(readFileSync(path, "utf8")) : undefined;
}

/** Writes a record with five significant digits, and each list of numbers on one line. */
export function writeRecord(name: string, record: object): void {
  const rounded = (_: string, value: unknown): unknown => (typeof value === "number" ? +value.toPrecision(5) : value);
  const text = JSON.stringify(record, rounded, 1).replace(/\[[^[\]{}"]*\]/g, (list) => list.replace(/\s/g, ""));
  mkdirSync(FOLDER, { recursive: true });
  writeFileSync(join(FOLDER, `${name}.json`), `${text}\n`);
}
