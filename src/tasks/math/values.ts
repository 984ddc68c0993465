/** Parses an answer into its structure: a formula, a tuple or an interval, a set, a matrix, a ratio, a time or a relation. */
import { must } from "../../util/errors.js";
import { range } from "../../util/numbers.js";
import { type Formula, parseFormula, variablesOf } from "./algebra.js";
import { formulaOf, type Piece, piecesOf } from "./latex.js";

export type Value =
  /** `isName` holds for what can stand left of a result, such as x, AB or f(2). */
  | { kind: "formula"; formula: Formula; decimal?: string; isName: boolean }
  /** An interval is a tuple of two, in which the brackets count. */
  | { kind: "tuple"; items: Value[]; brackets: string }
  /** A list has no brackets. A union's items are intervals and sets. */
  | { kind: "list" | "set" | "union"; items: Value[] }
  /** A ratio has three terms or more, in mathjs's syntax. One of two terms is a formula: their quotient. */
  | { kind: "ratio"; terms: string[] }
  /** A time such as 3:30 has the parts [3, 30]. Unless it says a.m. or p.m., it can also be read as a `ratio`. */
  | { kind: "time"; parts: number[]; meridiem?: string; ratio?: Value; isInLowestTerms: boolean }
  /** A matrix's items are its rows, as tuples. */
  | { kind: "matrix"; items: Value[] }
  | { kind: "relation"; items: Value[]; signs: string[] };

function split(pieces: readonly Piece[], among: string): { parts: Piece[][]; signs: string[] } {
  const [parts, signs]: [Piece[][], string[]] = [[[]], []];
  for (const piece of pieces) {
    if (piece.kind === "sign" && among.includes(piece.text)) {
      signs.push(piece.text);
      parts.push([]);
    } else parts.at(-1)?.push(piece);
  }
  return { parts, signs };
}

function formula(pieces: readonly Piece[]): Value {
  const source = formulaOf(pieces);
  const parsed = parseFormula(source);
  const decimal = /^-?"[\d.]+"$/.test(source) ? source.replaceAll('"', "") : undefined;
  const isName = pieces[0]?.kind === "symbol" && pieces.every(({ kind }) => kind === "symbol" || kind === "group");
  return { kind: "formula", formula: parsed, decimal, isName: isName && variablesOf(parsed).length > 0 };
}

function bracketed({ brackets, inner }: Piece & { kind: "group" }): Value | undefined {
  const { parts } = split(inner, ";");
  if (brackets === "{}") return { kind: "set", items: inner.length > 0 ? parts.map(structure) : [] };
  if (parts.length === 1) return undefined;
  return {
    kind: "tuple",
    items: parts.map(structure),
    brackets: parts.length > 2 && brackets === "[]" ? "()" : brackets,
  };
}

function ratio(pieces: readonly Piece[]): Value {
  const { parts } = split(pieces, ":");
  return parts.length > 2 ? { kind: "ratio", terms: parts.map((part) => formulaOf(part)) } : formula(pieces);
}

const gcd = (a: number, b: number): number => (b === 0 ? a : gcd(b, a % b));

function time(pieces: readonly Piece[]): Value | undefined {
  const text = pieces.map((piece) => ("text" in piece ? piece.text : " ")).join("");
  const [, digits, meridiem] = text.toLowerCase().match(/^(\d\d?(?::[0-5]\d){1,2})(?:([ap])\.?m\.?)?$/) ?? [];
  if (!digits) return undefined;
  const parts = digits.split(":").map(Number);
  const isInLowestTerms = parts.reduce(gcd) === 1 && !/\b0/.test(digits);
  return { kind: "time", parts, meridiem, ratio: meridiem ? undefined : ratio(pieces), isInLowestTerms };
}

/** A matrix, with each entry multiplied by the factor that stands before it, if there is one. */
function matrix(rows: Piece[][][], factor: Piece[]): Value {
  const entry = (inner: Piece[]): Value =>
    formula(factor.length > 0 ? [...factor, { kind: "group", brackets: "()", inner }] : inner);
  const filled = rows.filter((cells) => cells.flat().length > 0);
  return { kind: "matrix", items: filled.map((cells) => ({ kind: "tuple", items: cells.map(entry), brackets: "()" })) };
}

function structure(pieces: readonly Piece[]): Value {
  const list = split(pieces, ";").parts;
  if (list.length > 1) return { kind: "list", items: list.map(structure) };
  const [exact = [], rounded] = split(pieces, "≈").parts;
  if (rounded) {
    const value = structure(exact);
    return value.kind === "formula" && value.isName ? structure(rounded) : value;
  }
  const member = split(pieces, "∈").parts;
  if (member.length === 2) return structure(must(member[1]));
  const { parts, signs } = split(pieces, "=<>≤≥≠");
  if (signs.length > 0) return { kind: "relation", items: parts.map(structure), signs };
  const union = split(pieces, "∪").parts;
  if (union.length > 1) return { kind: "union", items: union.map(structure) };
  const last = must(pieces.at(-1));
  const table = last.kind === "group" && last.brackets !== "||" && last.inner.length === 1 ? last.inner[0] : last;
  if (table?.kind === "matrix") return matrix(table.rows, pieces.slice(0, -1));
  if (pieces.length === 1 && last.kind === "sign" && last.text === "∅") return { kind: "set", items: [] };
  return (pieces.length === 1 && last.kind === "group" && bracketed(last)) || time(pieces) || ratio(pieces);
}

/** Up to this many ± signs vary independently. More of them, or any beside a ∓, vary together. */
const FREE_SIGNS = 3;

/** Throws if the LaTeX has no value. With ± in it, the value is the list of its cases. */
export function parseValue(latex: string): Value {
  const signs = /\\pm(?![a-z])|±|(\\mp(?![a-z])|∓)/g;
  const found = [...latex.matchAll(signs)];
  if (found.length === 0) return structure(piecesOf(latex));
  const areFree = found.length <= FREE_SIGNS && found.every(([, opposite]) => !opposite);
  const cases = range(areFree ? 2 ** found.length : 2).map((bits) => {
    let place = 0;
    const sign = (_: string, opposite?: string): string =>
      ((bits >> (areFree ? place++ : 0)) & 1) === (opposite ? 1 : 0) ? "+" : "-";
    return structure(piecesOf(latex.replace(signs, sign)));
  });
  return {
    kind: "list",
    items: cases.flatMap((each) => (each.kind === "list" || each.kind === "set" ? each.items : [each])),
  };
}
