import { inspect } from "node:util";
import { valueAt } from "../../data/columns.js";
import { noField } from "../../data/row.js";
import { finalBoxes } from "../../scoring/boxes.js";
import { toMessages } from "../../scoring/messages.js";
import type { Message } from "../../scoring/task.js";
import type { JsonObject } from "../../util/files.js";
import { MAX_ANSWER_LENGTH } from "./grader.js";
import { parseNumber } from "./number.js";

export interface MathRow {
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
/** What spreadsheets and pandas leave in a cell with no value, such as #DIV/0! or NaN. */
const MISSING = /^(?:#[a-z/0]+[!?]?|nan|null|n\/a|<?na>?|[-–—?]+)$/i;

/** With none of the fields, it is what `solution` has in a box. */
function firstOf(row: JsonObject, names: [string, ...string[]], solution = ""): unknown {
  for (const name of names) {
    const value = valueAt(row, name);
    if (value !== undefined) return value;
  }
  const boxed = finalBoxes(solution);
  if (boxed === undefined) throw noField(row, names[0]);
  return boxed;
}

/** In a problem that is written in LaTeX or asks for commas, 2,5 is a list. Elsewhere it may be a decimal. */
function flawOf(answer: string, question: string): string | undefined {
  if (answer === "") return "is empty, or neither text nor a number";
  if (MISSING.test(answer)) return "marks a missing value";
  if (answer.length > MAX_ANSWER_LENGTH) return `is over ${MAX_ANSWER_LENGTH} characters long`;
  const isAmbiguous = /^-?[\d .]+,\d+$/.test(answer) && !parseNumber(answer) && !/\$.*\$|\\|comma/s.test(question);
  return isAmbiguous ? "is ambiguous; write decimals with a point, and lists with a space after the comma" : undefined;
}

/** Reads our own rows, GSM8K's (the value follows ####), MATH's, AIME's, and those of DAPO and verl. */
export function parseMathRow(value: unknown): MathRow {
  const row = value as JsonObject;
  const earlier = toMessages(firstOf(row, ["question", "problem", "prompt"]));
  const begun = earlier.at(-1)?.role === "assistant" ? earlier.pop() : undefined;
  const last = earlier.pop();
  const question = last?.content.replace(DAPO_OPENING, "").replace(DAPO_CLOSING, "").trim();
  if (!question || last?.role !== "user")
    throw new Error('"question" must be some text, or end with a user\'s message');
  const solution = valueAt(row, "solution");
  const gold = firstOf(row, ["answer", "reward_model.ground_truth"], typeof solution === "string" ? solution : "");
  if (Number.isInteger(gold) && !Number.isSafeInteger(gold)) {
    throw new Error('"answer" is too large for a JSON number to hold exactly; put it in quotes');
  }
  const parts = (typeof gold === "string" || typeof gold === "number" ? String(gold) : "").split("####");
  const written = parts.pop()?.trim() ?? "";
  const answer = parseNumber(written) ? written : (finalBoxes(written) ?? written);
  const flaw = flawOf(answer, question);
  if (flaw) throw new Error(`"answer" ${flaw}: ${inspect(gold, { maxStringLength: 60 })}`);
  const working = parts
    .join("")
    .replace(/<<[^<>]*>>/g, "")
    .trim();
  const removed = last.content.indexOf(question);
  const images = last.images?.map((at) => Math.min(Math.max(0, at - removed), question.length));
  const placed = images && { images, files: last.files };
  return {
    earlier,
    question,
    placed,
    begun,
    answer,
    working,
    solution: typeof solution === "string" ? solution : undefined,
  };
}

/** Reads a row of `arithmetic`, whose answer must be one number. */
export function parseNumberRow(value: unknown): MathRow {
  const { solution, placed, ...row } = parseMathRow(value);
  if (!parseNumber(row.answer))
    throw new Error(`"answer" is not one number: ${inspect(row.answer, { maxStringLength: 60 })}`);
  return row;
}
