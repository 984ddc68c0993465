/** Decides whether an answer means what the gold answer means. */
import { must } from "../../util/errors.js";
import {
  type Formula,
  isRounding,
  parseFormula,
  sameFormula,
  signOfRatio,
  unitsDiffer,
  variablesOf,
} from "./algebra.js";
import { choiceIn, reading, spelling } from "./notation.js";
import { parseValue, type Value } from "./values.js";

export interface Verdict {
  isRight: boolean;
  /** Whether the answer has the right form: it can be read, and is not prose or a hedge in place of a value. */
  fits: boolean;
}

type Of<Kind extends Value["kind"]> = Value & { kind: Kind };

const MIRRORED: Record<string, string> = { "<": ">", ">": "<", "≤": "≥", "≥": "≤", "=": "=", "≠": "≠" };
const [BELOW, ABOVE] = [parseValue("-\\infty"), parseValue("\\infty")];

const isName = (value?: Value): boolean =>
  value?.kind === "formula" ? value.isName : value?.kind === "tuple" && value.items.every(isName);
const isEquation = (value: Value): value is Of<"relation"> & { signs: "="[] } =>
  value.kind === "relation" && value.signs.every((sign) => sign === "=");
const isCollection = (value: Value): value is Of<"list" | "set"> => value.kind === "list" || value.kind === "set";

const inOrder = (golds: readonly Value[], answers: readonly Value[]): boolean =>
  golds.length === answers.length && golds.every((gold, i) => same(gold, must(answers[i])));
const inAnyOrder = (golds: readonly Value[], answers: readonly Value[]): boolean =>
  golds.every((gold) => answers.some((answer) => same(gold, answer))) &&
  answers.every((answer) => golds.some((gold) => same(gold, answer)));

/** The interval or the union that inequalities such as 1 < x ≤ 2 describe. Any other value stays as it is. */
function asRegion(value: Value): Value {
  if (value.kind === "list" && value.items.every((item) => asRegion(item) !== item))
    return { kind: "union", items: value.items.map(asRegion) };
  if (value.kind !== "relation") return value;
  const falls = value.signs.every((sign) => ">≥".includes(sign));
  const items = falls ? value.items.toReversed() : value.items;
  const signs = falls ? value.signs.toReversed().map((sign) => MIRRORED[sign]) : value.signs;
  const at = items.length === 3 ? 1 : items.findIndex(isName);
  if (items.length > 3 || !isName(items[at]) || !signs.every((sign) => sign === "<" || sign === "≤")) return value;
  const brackets = (signs[at - 1] === "≤" ? "[" : "(") + (signs[at] === "≤" ? "]" : ")");
  return { kind: "tuple", items: [items[at - 1] ?? BELOW, items[at + 1] ?? ABOVE], brackets };
}

/** Two relations are the same if their sides are, or if one is a multiple of the other with everything on the left. */
function sameRelation(gold: Of<"relation">, answer: Of<"relation">): boolean {
  const sidesOf = (value: Of<"relation">): [Value[], string[]] =>
    isEquation(value) ? [[must(value.items[0]), must(value.items.at(-1))], ["="]] : [value.items, value.signs];
  const [[golds, signs], [answers, others]] = [sidesOf(gold), sidesOf(answer)];
  const isAlike = String(signs) === String(others);
  const isMirrored = String(signs) === String(others.toReversed().map((sign) => MIRRORED[sign]));
  if ((isAlike && inOrder(golds, answers)) || (isMirrored && inOrder(golds, answers.toReversed()))) return true;
  const [a, b] = [golds, answers].map(([left, right, more]) =>
    left?.kind === "formula" && right?.kind === "formula" && !more
      ? parseFormula(`(${left.formula})-(${right.formula})`)
      : undefined,
  );
  const sign = a && b && signOfRatio(a, b);
  return sign === -1 ? isMirrored : sign === 1 && isAlike;
}

/** Whether an equation gives its last side as a result, as x = 8 and 2 × 4 = 8 do and 7 = 8 does not. */
function statesResult({ items }: Of<"relation">): boolean {
  const isUnknown = (side: Value): boolean =>
    isName(side) ||
    (side.kind === "formula" && variablesOf(side.formula).length > 0) ||
    (side.kind === "ratio" && side.terms.every((term) => variablesOf(parseFormula(term)).length > 0));
  return items.slice(0, -1).every((side) => isUnknown(side) || same(side, must(items.at(-1))));
}

/** The entries of a matrix with one row or one column. */
function asVector(value: Value): Value {
  if (value.kind !== "matrix") return value;
  const items = value.items.flatMap((row) => (row.kind === "tuple" ? row.items : []));
  return value.items.length === 1 || value.items.length === items.length
    ? { kind: "tuple", items, brackets: "()" }
    : value;
}

/** Two ratios are equal if one is a multiple of the other: aᵢ / Σ|a| = bᵢ / Σ|b| for every i. */
function sameRatio(gold: Of<"ratio">, answer: Of<"ratio">): boolean {
  const shares = ({ terms }: Of<"ratio">): Formula[] => {
    const total = terms.map((term) => `abs(${term})`).join("+");
    return terms.map((term) => parseFormula(`(${term})/(${total})`));
  };
  const [golds, answers] = [shares(gold), shares(answer)];
  return golds.length === answers.length && golds.every((share, i) => sameFormula(share, must(answers[i])));
}

/** A time of day equals only the same time. A gold answer in lowest terms, such as 9:16, may be a ratio as well. */
function sameTime(gold: Of<"time">, answer: Value): boolean {
  if (answer.kind !== "time") return gold.isInLowestTerms && gold.ratio !== undefined && same(gold.ratio, answer);
  return String(gold.parts) === String(answer.parts) && (!gold.meridiem || gold.meridiem === answer.meridiem);
}

function same(gold: Value, answer: Value): boolean {
  if (gold.kind === "relation" && answer.kind === "relation") return sameRelation(gold, answer);
  if (isCollection(gold) && isCollection(answer)) return inAnyOrder(gold.items, answer.items);
  if (isCollection(gold) && answer.kind === "relation" && inAnyOrder(gold.items, [answer])) return true;
  if (isEquation(answer)) return statesResult(answer) && same(gold, must(answer.items.at(-1)));
  if (isEquation(gold)) return isName(gold.items[0]) && same(must(gold.items.at(-1)), answer);
  if (gold.kind === "time") return sameTime(gold, answer);
  if (answer.kind === "time") return answer.ratio !== undefined && same(gold, answer.ratio);
  if (gold.kind === "ratio" && answer.kind === "ratio") return sameRatio(gold, answer);
  const [goldRegion, answerRegion] = [asRegion(gold), asRegion(answer)];
  if (goldRegion !== gold || answerRegion !== answer) return same(goldRegion, answerRegion);
  if (gold.kind === "formula" && answer.kind === "formula") {
    return (
      sameFormula(gold.formula, answer.formula) ||
      isRounding(gold.decimal ?? "", answer.formula) ||
      isRounding(answer.decimal ?? "", gold.formula)
    );
  }
  if (gold.kind === "formula") return isCollection(answer) && inAnyOrder([gold], answer.items);
  if (answer.kind === "formula") return isCollection(gold) && inAnyOrder(gold.items, [answer]);
  if (gold.kind === "union" && answer.kind === "union") return inAnyOrder(gold.items, answer.items);
  if (gold.kind === "matrix" && answer.kind === "matrix") return inOrder(gold.items, answer.items);
  // A point may be written without its brackets, or as a vector.
  const [a, b] = [gold, answer].map(asVector).map((value) => {
    if (value.kind !== "list" && value.kind !== "tuple") return undefined;
    return { items: value.items, brackets: value.kind === "tuple" ? value.brackets : "()" };
  });
  return a !== undefined && a.brackets === b?.brackets && inOrder(a.items, b.items);
}

function attempt<T>(compute: () => T): T | undefined {
  try {
    return compute();
  } catch {
    return undefined;
  }
}

function verdictAsRead(answer: string, gold: string, dropsUnits: boolean): Verdict {
  const [wanted, given] = [reading(gold, dropsUnits), reading(answer, dropsUnits)];
  const [a, b] = [attempt(() => parseValue(wanted.latex)), attempt(() => parseValue(given.latex))];
  if (!a || !b) return { isRight: false, fits: !a };
  const isRight = !unitsDiffer(wanted.unit, given.unit) && attempt(() => same(a, b)) === true;
  const hedges = a.kind === "formula" && isCollection(b);
  return { isRight, fits: isRight || (!hedges && (wanted.hasWords || !given.hasWords)) };
}

/** Grades the letter, if the gold answer is a choice such as "C" or "(C) 12". The text of "(C) 12" alone is right too. */
function verdictOnChoice(answer: string, gold: string): Verdict | undefined {
  const wanted = choiceIn(gold);
  // "E. coli" and "A:B" are no choices, so a gold answer with text needs a bracket after its letter.
  if (!wanted || (wanted.text && !spelling(gold).includes(`${wanted.letter})`))) return undefined;
  const given = choiceIn(answer);
  if (given) return { isRight: given.letter === wanted.letter, fits: true };
  return wanted.text ? verdictOn(answer, wanted.text) : undefined;
}

const NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve".split(" ");

/** An answer that cannot be read as mathematics is still right if it is spelt as the gold answer is. */
export function verdictOn(answer: string, gold: string): Verdict {
  const spelt = spelling(answer);
  if (spelt === "") return { isRight: false, fits: false };
  const goldSpelt = spelling(gold);
  if (spelt === goldSpelt) return { isRight: true, fits: true };
  const choice = verdictOnChoice(answer, gold);
  if (choice) return choice;
  if (NUMBER_WORDS.includes(goldSpelt) && /\d/.test(spelt))
    return verdictOn(answer, String(NUMBER_WORDS.indexOf(goldSpelt)));
  const usual = verdictAsRead(answer, gold, true);
  const literal = usual.isRight ? usual : verdictAsRead(answer, gold, false);
  return literal.isRight ? literal : usual;
}
