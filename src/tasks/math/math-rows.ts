/** The rows of the `math` and `arithmetic` tasks. */
import { inspect } from "node:util";
import { valueAt } from "../../data/columns.js";
import { type MayBeAmbiguous, noField } from "../../data/row.js";
import { finalBoxes } from "../../scoring/boxes.js";
import { toMessages } from "../../scoring/messages.js";
import type { Message } from "../../scoring/task.js";
import type { JsonObject } from "../../util/files.js";
import { mayHaveDecimalComma, readGold, rulesOutDecimalComma, textOfGold } from "./gold-answer.js";
import { parseNumber } from "./number.js";

export interface MathRow extends MayBeAmbiguous {
  /** The messages before the question, where the row has a conversation. */
  earlier: Message[];
  question: string;
  /** Where images stand in the question, if its message places any. */
  placed?: Pick<Message, "images" | "files">;
  /** A last message from the assistant, which the model continues. */
  begun?: Message;
  answer: string;
  /** The steps before ####, where the answer has any. */
  working: string;
  /** A worked solution in a field of its own, as in MATH. */
  solution?: string;
}

/** DAPO-Math wraps each problem in a request for another format. */
const DAPO_OPENING = /^Solve the following math problem step by step\. The last line of your response[^\n]*\s*/;
const DAPO_CLOSING = /Remember to put your answer on its own line after "Answer:"\.?\s*$/;
const ANSWER_FIELDS = ["answer", "reward_model.ground_truth", "final_answer"];

function firstOf(row: JsonObject, names: readonly string[]): unknown {
  for (const name of names) {
    const value = valueAt(row, name);
    if (value !== undefined) return value;
  }
  return undefined;
}

/** The row's answer as it is written, or else the last box of its solution. */
function goldOf(row: JsonObject): unknown {
  const solution = valueAt(row, "solution");
  return firstOf(row, ANSWER_FIELDS) ?? (typeof solution === "string" ? finalBoxes(solution) : undefined);
}

const settlesCommas = (row: JsonObject): boolean =>
  rulesOutDecimalComma(String(goldOf(row)).split("####").at(-1) ?? "");

/** Reads our own rows, GSM8K's (the value follows ####), MATH's, AIME's, OlympiadBench's, and those of DAPO and verl. */
export function parseMathRow(value: unknown): MathRow {
  const row = value as JsonObject;
  const prompt = firstOf(row, ["question", "problem", "prompt"]);
  if (prompt === undefined) throw noField(row, "question");
  const earlier = toMessages(prompt);
  const begun = earlier.at(-1)?.role === "assistant" ? earlier.pop() : undefined;
  const last = earlier.pop();
  const question = last?.content.replace(DAPO_OPENING, "").replace(DAPO_CLOSING, "").trim();
  if (!question || last?.role !== "user")
    throw new Error('"question" must be some text, or end with a user\'s message');
  const [gold, solution] = [goldOf(row), valueAt(row, "solution")];
  if (gold === undefined) throw noField(row, "answer");
  const parts = textOfGold(gold).split("####");
  const answer = readGold(parts.pop()?.trim() ?? "", question);
  const working = parts
    .join("")
    .replace(/<<[^<>]*>>/g, "")
    .trim();
  const removed = last.content.indexOf(question);
  const images = last.images?.map((at) => Math.min(Math.max(0, at - removed), question.length));
  const parsed: MathRow = {
    earlier,
    question,
    placed: images && { images, files: last.files },
    begun,
    answer,
    working,
    solution: typeof solution === "string" ? solution : undefined,
  };
  if (mayHaveDecimalComma(answer, question)) {
    const reason = `"answer" is ambiguous; write decimals with a point, and lists with a space after the comma: '${answer}'`;
    parsed.ambiguity = { reason, isSettledBy: settlesCommas };
  }
  return parsed;
}

/** Reads a row of `arithmetic`, whose answer must be one number. */
export function parseNumberRow(value: unknown): MathRow {
  const { solution, placed, ...row } = parseMathRow(value);
  if (!parseNumber(row.answer))
    throw new Error(`"answer" is not one number: ${inspect(row.answer, { maxStringLength: 60 })}`);
  return row;
}
