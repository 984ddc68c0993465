/** Turns an answer as people and models type it into plain LaTeX, with its units set aside. */
import { finalBoxes } from "../../scoring/boxes.js";

type Rewrite = readonly [RegExp, string | ((...match: string[]) => string)];

const rewritten = (text: string, rules: readonly Rewrite[]): string =>
  rules.reduce((current, [pattern, result]) => current.replace(pattern, result as string), text).trim();

/** A private character that marks words which were set as text, and so are not a product of variables. */
const TEXT = "\uE000";
const NAMES = "sqrt|pi|infty|(?:arc)?(?:sin|cos|tan)|cot|sec|csc|[sc](?:in|os)h|tanh|log|ln|exp";
const SCALES: Record<string, number> = { hundred: 2, thousand: 3, million: 6, billion: 9, trillion: 12 };

/** Rules that remove the markup which changes only how an answer looks. */
const LOOKS: Rewrite[] = [
  [/\\\\(?:\[[\d.]+[a-z]{2}\])?/g, "\\cr "],
  [/(?<=\d)(?:\{,\}|,\\!\s*|\\,|[\u2009\u202f])(?=\d{3}(?!\d))/g, ""],
  [
    /^\s*\*\*|\*\*(?=\.?\s*$)|\\?[$€£¥]|\\[()[\]!]|\\(?:(?:left|right)\.?|[bB]igg?[lr]?|displaystyle|angle)(?![a-z])/g,
    "",
  ],
  [/(?:\\[,;: ]|\\q?quad|~|\s)+/g, " "],
  [/\\(?:mathbf|boldsymbol|mathit)(?![a-z])/g, ""],
  [/\\(?:mathrm|text)\s*\{([ie])\}/g, " $1"],
  [/\\(?:text(?:bf|it|rm|normal)?|mbox|mathrm)\s*\{\s*([^{}]*?)\s*\}/g, ` ${TEXT}$1 `],
  [new RegExp(`${TEXT}(?![a-z])|${TEXT}(?=(?:and|or)\\b)`, "gi"), ""],
  [new RegExp(`^[ ${TEXT}]*(?:the )?(?:final )?answer(?: is:?|:)|\\.\\s*$`, "gi"), ""],
  [/[−–]/g, "-"],
  [/\s*(?:\^\s*(?:\\circ|\{\s*\\circ\s*\})|\\degree)/g, "°"],
  [
    new RegExp(`(?<=°)[ ${TEXT}]*[CF]\\b|(?<=\\d)(?:\\^\\{[ ${TEXT}]*(?:st|nd|rd|th) ?\\}|(?:st|nd|rd|th)\\b)`, "g"),
    "",
  ],
  [new RegExp(`\\\\?%|${TEXT}?\\bpercent\\b`, "g"), "\\%"],
];

/** Replaces full-width characters such as ４ and fractions such as ½, and removes invisible characters. */
export function plainCharacters(text: string): string {
  return text
    .replace(/[\uff01-\uff5e]/g, (wide) => wide.normalize("NFKC"))
    .replace(/[¼-¾⅐-⅞]/g, (fraction) => `\\frac{${fraction.normalize("NFKC").replace("⁄", "}{")}}`)
    .replace(/\p{Cf}/gu, "");
}

const unwrapped = (written: string): string => rewritten(plainCharacters(finalBoxes(written) ?? written), LOOKS);

const LABELLED = /^(?:(?:[Oo]ption|[Cc]hoice) )?(?:\( ?([A-J]) ?\)[.:]?|([A-J]) ?(?:[).:]|$))(.*)$/;
/** After a label, this names another choice, or shows that the letter is a variable in a formula. */
const NO_CHOICE_TEXT = /^(?:[,;/^*+=(]|(?:and|or)\b|[A-J]$)|\bor [A-J]\b|(?<!\S)\(?[A-J] ?[).:]|^[A-Z]:/;

/** The letter of a multiple-choice answer such as "(C) 12", "C)" or "C: granite", and the text after it. */
export function choiceIn(written: string): { letter: string; text: string } | undefined {
  const [, inBrackets, bare, rest = ""] = unwrapped(written).replaceAll(TEXT, "").trim().match(LABELLED) ?? [];
  const [letter, text] = [inBrackets ?? bare, rest.trim()];
  return letter && !NO_CHOICE_TEXT.test(text) ? { letter, text } : undefined;
}

/** A form that is equal for answers which differ only in looks. Letter case counts for variables, and not for words. */
export function spelling(written: string): string {
  const text = unwrapped(written).replaceAll(TEXT, "");
  const isWords = /^[\p{L} .'-]{2,}$/u.test(text) && !/^.\s*-/.test(text);
  const choice = text.match(/^\(\s*([a-z])\s*\)$/i)?.[1];
  return (choice?.toUpperCase() ?? (isWords ? text.toLowerCase() : text)).replace(/(?<![\d ]) +| +(?![\d ])/g, "");
}

/** Writes a repeating decimal, such as 0.1\overline{6}, as a fraction. */
function repeating(_: string, whole = "", fixed = "", period = ""): string {
  const numerator = BigInt(`${whole}${fixed}${period}`) - BigInt(`0${whole}${fixed}`);
  return `(${numerator}/${"9".repeat(period.length)}${"0".repeat(fixed.length)})`;
}

/** Notation from keyboards and schoolbooks that LaTeX would read otherwise. */
const SHORTHAND: Rewrite[] = [
  [/^\\\{\s*[a-z]\s*(?:\\in\s*\\mathbb\s*\{R\}\s*)?(?:\||\\mid|:)(.*)\\\}$/, "$1"],
  [/\\mathbb\s*\{?R\}?|^all real numbers$/gi, "(-\\infty,\\infty)"],
  [/(?<![\\a-z])inf(?:inity)?\b/gi, "\\infty "],
  [new RegExp(`(?<![\\\\a-z])(?:${NAMES})(?![a-z])`, "g"), "\\$&"],
  [/√/g, "\\sqrt "],
  [/\\sqrt\s*(\d+(?:\.\d+)?|\((?:[^()]|\([^()]*\))*\))/g, "\\sqrt{$1}"],
  [/\*\*/g, "^"],
  [/\^\s*(-?\d+(?:\.\d+)?|\((?:[^()]|\([^()]*\))*\))/g, "^{$1}"],
  [/(?<=\d)[eE]([+-]?\d+)\s*$/g, "\\cdot 10^{$1}"],
  [/(\d*)\.(\d*)\\(?:overline|bar)\s*\{?(\d+)\}?/g, repeating],
  [/(\\[dtc]?frac)\s*(\d)\s*(\d+)/g, "$1{$2}{$3}"],
  [/(?<![\d.])(\d+) +(\d+)\/(\d+)/g, "$1\\frac{$2}{$3}"],
  [/^-?[1-9]\d{0,2}(?: \d{3})+$/, (digits) => digits.replaceAll(" ", "")],
  // Within brackets, a comma separates the items: (1,100) is a pair.
  [
    /[([].*[)\]]|\\\{.*\\\}|(?<![\d.]|\d,)[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)/g,
    (found) => (/^\d/.test(found) ? found.replaceAll(",", "") : found),
  ],
  // The LaTeX parser would join the digits on both sides of a space or a comma into one number.
  [/(?<=\d) +(?=[\d.])/g, "\\,"],
  [/,? *(?<![\\a-z])(?:and|or)\b|,/g, ";"],
  [/<=/g, "≤"],
  [/>=/g, "≥"],
  [/!=/g, "≠"],
];

const WORD = String.raw`(?!(?:and|or)\b)[a-z]+\.?(?:\s*\^\s*\{?[23]\}?|[²³])?`;
/** Up to four words after a value, at the end of the answer or of an item in a list. */
const TRAILING_WORDS = new RegExp(
  String.raw`(?<=[\d})°!]|\\pi\b)(\s*${TEXT}?)(${WORD}(?:[\s/${TEXT}]+${WORD}){0,3})(?=\s*(?:$|[,)]|(?:and|or)\b))`,
  "gi",
);
const SHORT_UNIT = /^(?:[cmk]m|[km]g|m[lL]|ft|in|lb|oz|hr|mi|yd|sq)\b/;
/** Words that change or hedge a value, and so are no unit. */
const QUALIFIER = new RegExp(
  String.raw`\b(?:not|no|is|than|least|most|more|less|fewer|maybe|perhaps|plus|minus|factorial|dozens?|half|halves|` +
    String.raw`thirds?|[a-z]+(?<!mon|leng|wid|pa)ths?|one|two|three|four|five|six|seven|eight|nine|ten|[ap]\.?m|` +
    String.raw`inf(?:inity)?|${NAMES})\b|^(?:squared|cubed)`,
  "i",
);

/** Three letters or more are a word, unless they follow the alphabet, as the variables abc and xyz do. */
const isWord = (letters: string): boolean =>
  letters.length > 2 && !"abcdefghijklmnopqrstuvwxyz".includes(letters.toLowerCase());

function withoutUnits(text: string): { text: string; unit: string } {
  let unit = "";
  const base = text.match(/^(\d[\dA-F.]*)_\s*\{?\s*(\d+)\s*\}?$/);
  if (base) return { text: base[1] ?? "", unit: `base ${base[2]}` };
  const scaled = text.replace(
    new RegExp(`(?<=\\d)[ ${TEXT}]+(${Object.keys(SCALES).join("|")})\\b`, "gi"),
    (_, name: string) => `\\cdot 10^{${SCALES[name.toLowerCase()]}}`,
  );
  const bare = scaled.replace(TRAILING_WORDS, (all, gap: string, found: string) => {
    const words = found.replaceAll(TEXT, "");
    const first = words.match(/^[a-z]+/i)?.[0] ?? "";
    const isUnit = gap.includes(TEXT) || SHORT_UNIT.test(words) || (gap !== "" && (isWord(first) || first === "m"));
    if (!isUnit || QUALIFIER.test(words)) return all;
    unit = words.replace(/\s*\^\s*\{?(\d)\}?/g, "^$1");
    return "";
  });
  return { text: bare.replaceAll("\\%", ""), unit };
}

export interface Reading {
  latex: string;
  /** The unit that was set aside, or the base of a numeral. */
  unit: string;
  hasWords: boolean;
}

/**
 * With `dropsUnits`, "25%" is 25 and "2 m" is 2. Without it, they are a quarter and a product. An answer is right
 * if it equals the gold answer when both are read the same way.
 */
export function reading(written: string, dropsUnits: boolean): Reading {
  const { text, unit } = dropsUnits ? withoutUnits(unwrapped(written)) : { text: unwrapped(written), unit: "" };
  const latex = rewritten(text.replaceAll(TEXT, "").trim(), SHORTHAND);
  const hasWords = latex
    .replace(/\\(?:begin|end|operatorname)\{\w*\}|\\[a-z]+/gi, " ")
    .split(/\P{L}/u)
    .some(isWord);
  // A phrase is one symbol, since as a product of letters it would equal its anagrams.
  const isPhrases = hasWords && !/[\d\\+^=]/.test(latex);
  const phrase = (words: string): string => `\\text{${words.toLowerCase()}}`;
  return { latex: isPhrases ? latex.replace(/\p{L}+(?: +\p{L}+)*/gu, phrase) : latex, unit, hasWords };
}
