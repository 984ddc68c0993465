/** Reads a row's gold answer, and refuses one that a right response would not match. */
import { inspect } from "node:util";
import { finalBoxes } from "../../scoring/boxes.js";
import { MAX_ANSWER_LENGTH } from "./grader.js";
import { plainCharacters, reading, spelling } from "./notation.js";
import { parseNumber } from "./number.js";

/** What spreadsheets and pandas leave in a cell with no value, such as #DIV/0! or NaN. */
const MISSING = /^(?:#[a-z/0]+[!?]?|nan|null|n\/a|<?na>?|[-–—?]+)$/i;
/** A list of strings that was saved as text, by JSON or by Python. */
const LIST_AS_TEXT = /^\[\s*(["']).*\1\s*\]$/s;
const HEDGE =
  /\b(?:about|approx(?:imately)?|around|roughly|nearly|almost|circa|ca|maybe|over|under|up to|at (?:least|most)|(?:more|less|fewer) than|or (?:so|more|less|fewer))\b|\dish\b/i;
/** A word in lower case that stands by itself, and so is neither a function nor the name before an equals sign. */
const LOOSE_WORD = /(?<![^\s(])(?!(?:mod|and|abc|xyz)\b)(?:is|to|[a-z]{3,})(?=$|[\s:;)])(?!\s*=)/;
/** Marks that spoil a number in plain text, as in 4?, 4个, '7, 1'000, 1_000, 1.234.567 and 0.33... */
const STRAY_MARK = /[?"“”`#@\p{Lo}]|(?<![\w)'’])['’]|[a-z]['’][a-z]|\d['’_]\d{3}|\d\.\d*\.|…/u;
/** A spreadsheet turns 1/2 into the date 2-Jan. */
const DAY_OF_MONTH = /^\d\d?-(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)$/i;

/** The dots of 0.33... stand for more digits, so it is not the number 0.33. */
const isNumber = (text: string): boolean => parseNumber(text) !== undefined && !text.endsWith("..");
const isLatex = (text: string): boolean => /\$.*\$|\\/s.test(text);

function hasUnmatchedBrace(latex: string): boolean {
  let depth = 0;
  for (const [sign] of latex.matchAll(/\\.|[{}]/g)) {
    if (sign === "{") depth++;
    if (sign === "}" && --depth < 0) return true;
  }
  return depth > 0;
}

/** Why only a copy of `answer`, which holds a digit, would be graded as right, and its value would not. */
function flawOfValue(answer: string, question: string): string | undefined {
  const bracketed = answer.match(/^[$€£]? ?\((?![+-])(.*)\) ?[%€£]?$/)?.[1]?.trim() ?? "";
  const isPair = bracketed.includes(",") && isLatex(question);
  if (parseNumber(bracketed) && !bracketed.includes("/") && !isPair) {
    return `may be ${bracketed}, or -${bracketed} as accountants write it; write it without brackets`;
  }
  if (DAY_OF_MONTH.test(answer)) return "looks like a fraction that a spreadsheet took for a date";
  const { latex } = reading(answer, true);
  if (/(?<![\^_])[-+*/=^;]$|^(?:[=*/^≈≤≥]|[<>](?!.*>$)|\\approx|\\sim\b)/.test(latex)) {
    return "has a sign with nothing on one side of it; write the value alone, with any minus sign in front";
  }
  const isPlain = !answer.includes("\\");
  if (HEDGE.test(latex.replace(/\\[a-z]+/gi, " "))) return "has words that make it an estimate; write the value alone";
  if (isPlain && LOOSE_WORD.test(latex)) {
    return "has words beside its value that are no unit; write the value alone, or put a phrase in \\text{}";
  }
  return isPlain && !answer.includes("°") && STRAY_MARK.test(latex) ? "is no value that can be read" : undefined;
}

function flawOf(answer: string, question: string): string | undefined {
  if (MISSING.test(answer)) return "marks a missing value";
  if (answer.length > MAX_ANSWER_LENGTH) return `is over ${MAX_ANSWER_LENGTH} characters long`;
  if (/^(?:\\boxed)?[{}]*$/.test(spelling(answer))) return "is empty, or neither text nor a number";
  if (LIST_AS_TEXT.test(answer)) return "is a list of several; give one answer, with commas between its parts";
  if (hasUnmatchedBrace(answer) || /<\/?answer>/.test(answer)) return "has an unmatched brace or an answer tag";
  if (/(?!\d)\p{Nd}/u.test(answer)) return "has digits other than 0 to 9";
  return /\d/.test(answer) ? flawOfValue(answer, question) : undefined;
}

/** The text of an answer. A list of one answer, as OlympiadBench and others have them, stands for that answer. */
export function textOfGold(gold: unknown): string {
  if (Array.isArray(gold)) return gold.length > 1 ? JSON.stringify(gold.map(String)) : textOfGold(gold[0]);
  if (Number.isInteger(gold) && !Number.isSafeInteger(gold)) {
    throw new Error('"answer" is too large for a JSON number to hold exactly; put it in quotes');
  }
  if (typeof gold !== "string") return typeof gold === "number" ? String(gold) : "";
  const [, , only] = gold.match(/^\s*\[\s*(["'])((?:(?!\1).)*)\1\s*\]\s*$/s) ?? [];
  return only?.replaceAll("\\\\", "\\") ?? gold;
}

export function readGold(written: string, question: string): string {
  if (isNumber(written)) return written;
  const plain = plainCharacters(written).trim();
  const answer = finalBoxes(plain) ?? plain;
  const flaw = isNumber(answer) ? undefined : flawOf(answer, question);
  if (flaw) throw new Error(`"answer" ${flaw}: ${inspect(written, { maxStringLength: 60 })}`);
  return answer;
}

/** Whether an answer such as 2,5 may be a decimal. In a problem that is written in LaTeX or asks for commas, it is a list. */
export function mayHaveDecimalComma(answer: string, question: string): boolean {
  return /^-?[\d .]+,\d+$/.test(answer) && !parseNumber(answer) && !isLatex(question) && !/comma/.test(question);
}

/** Whether an answer shows that its file's commas are no decimal marks: it has a decimal point, or lists values by commas. */
export function rulesOutDecimalComma(answer: string): boolean {
  return /(?<![\d.])(?![1-9]\d{0,2}\.\d{3}(?!\d))\d*\.\d|\d,-?\d+,-?\d|\d,-\d|[([]-?\d+,\d+[)\]]/.test(answer);
}
