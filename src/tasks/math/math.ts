import { inspect } from "node:util";
import { valueAt } from "../../data/columns.js";
import { noField } from "../../data/row.js";
import type { JsonObject } from "../../util/files.js";
import { toMessages } from "../messages.js";
import { demonstrate, isWellFormed, lastSection } from "../sections.js";
import type { BuiltIn, Message, Reward } from "../task.js";
import { parseNumber, sameNumber } from "./number.js";

export interface MathRow {
  /** The messages before the question, where the row has a conversation. */
  earlier: Message[];
  question: string;
  answer: string;
  /** The worked solution, where the data has one. */
  working: string;
}

/** DAPO-Math wraps each problem in a request for another format. */
const DAPO_OPENING = /^Solve the following math problem step by step\. The last line of your response[^\n]*\s*/;
const DAPO_CLOSING = /Remember to put your answer on its own line after "Answer:"\.?\s*$/;

function firstOf(row: JsonObject, names: [string, ...string[]]): unknown {
  for (const name of names) {
    const value = valueAt(row, name);
    if (value !== undefined) return value;
  }
  throw noField(row, names[0]);
}

/** Reads our own rows, GSM8K's (the value follows ####), AIME's, and those of DAPO and verl. */
export function parseMathRow(value: unknown): MathRow {
  const row = value as JsonObject;
  const earlier = toMessages(firstOf(row, ["question", "problem", "prompt"]));
  const last = earlier.pop();
  const question = last?.content.replace(DAPO_OPENING, "").replace(DAPO_CLOSING, "").trim();
  if (!question || last?.role !== "user")
    throw new Error('"question" must be some text, or end with a user\'s message');
  const gold = firstOf(row, ["answer", "reward_model.ground_truth"]);
  if (Number.isInteger(gold) && !Number.isSafeInteger(gold)) {
    throw new Error('"answer" is too large for a JSON number to hold exactly; put it in quotes');
  }
  const parts = (typeof gold === "string" || typeof gold === "number" ? String(gold) : "").split("####");
  const answer = parts.pop()?.trim() ?? "";
  if (!parseNumber(answer)) {
    const hint = /^[-\d\s.]+,\d+$/.test(answer) ? "; write decimals with a point" : "";
    throw new Error(`"answer" is not one number: ${inspect(gold, { maxStringLength: 60 })}${hint}`);
  }
  return {
    earlier,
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

const WITH_THOUGHT =
  "Reply in three parts. Inside <analysis></analysis>, plan the solution without calculating or giving the answer. " +
  "Inside <process></process>, carry the plan out. Inside <answer></answer>, put the final number alone.";
export const ANSWER_ONLY = "Reply with the final number alone, inside <answer></answer>.";

export const math: BuiltIn<MathRow> = ({ think }) => {
  const sections = think ? ["analysis", "process", "answer"] : ["answer"];
  return {
    sections,
    schema: { parse: parseMathRow },
    prompt: ({ earlier, question }) => {
      const content = `${question}\n\n${think ? WITH_THOUGHT : ANSWER_ONLY}`;
      return earlier.length > 0 ? [...earlier, { role: "user", content }] : content;
    },
    rewards: numberRewards(sections),
    demonstration: (row) => demonstrate(sections, { process: row.working, answer: row.answer }),
  };
};
