import { inspect } from "node:util";
import { isWellFormed, lastSection } from "./format.js";
import { parseNumber, sameNumber } from "./number.js";
import type { AnyRow, Reward, Task } from "./task.js";

export interface MathRow {
  question: string;
  answer: string;
  /** The worked solution, where the data has one. */
  working: string;
}

function field(row: AnyRow, names: string[]): unknown {
  const keys = Object.keys(row);
  for (const name of names) {
    const key = name in row ? name : keys.find((candidate) => candidate.trim().toLowerCase() === name);
    if (key !== undefined) return row[key];
  }
  throw new Error(`the row has no "${names[0]}"; its fields are ${keys.slice(0, 12).join(", ") || "none"}`);
}

/** Reads our own rows, GSM8K's (the value follows ####) and AIME's. */
export function parseMathRow(row: unknown): MathRow {
  const question = field(row as AnyRow, ["question", "problem"]);
  const gold = field(row as AnyRow, ["answer"]);
  if (typeof question !== "string" || question.trim() === "") throw new Error('"question" must be some text');
  if (Number.isInteger(gold) && !Number.isSafeInteger(gold)) {
    throw new Error('"answer" is too large for a JSON number to hold exactly; put it in quotes');
  }
  const parts = (typeof gold === "string" || typeof gold === "number" ? String(gold) : "").split("####");
  const answer = parts.pop()?.trim() ?? "";
  if (!parseNumber(answer)) throw new Error(`"answer" is not one number: ${inspect(gold, { maxStringLength: 60 })}`);
  return {
    question,
    answer,
    working: parts
      .join("")
      .replace(/<<[^<>]*>>/g, "")
      .trim(),
  };
}

/** The format and accuracy rewards of a task whose answer is a number. */
export function numberRewards(sections: string[]): Record<"format" | "accuracy", Reward<MathRow>> {
  const answerIn = (completion: string): string => lastSection(completion, "answer") ?? "";
  return {
    format: ({ completion }) => isWellFormed(completion, sections) && parseNumber(answerIn(completion)) !== undefined,
    accuracy: ({ completion, row }) => sameNumber(answerIn(completion), row.answer),
  };
}

const sections = ["analysis", "process", "answer"];
const INSTRUCTIONS =
  "Reply in three parts. Inside <analysis></analysis>, plan the solution without calculating or giving the answer. " +
  "Inside <process></process>, carry the plan out. Inside <answer></answer>, put the final number alone.";

export const math: Task<MathRow> = {
  sections,
  schema: { parse: parseMathRow },
  prompt: (row) => `${row.question}\n\n${INSTRUCTIONS}`,
  rewards: numberRewards(sections),
  demonstration: (row) => `<analysis></analysis><process>${row.working}</process><answer>${row.answer}</answer>`,
};
