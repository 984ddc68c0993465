/**
 * Turns LaTeX into mathjs's syntax in two steps. Temml parses it into MathML, which has one spelling where LaTeX has
 * many, and that is flattened into a row of pieces. A row of pieces is then written out as a formula.
 */
import { DOMParser, type Element } from "@xmldom/xmldom";
import temml from "temml";
import { must } from "../../util/errors.js";

export type Piece =
  | { kind: "number" | "symbol" | "sign"; text: string }
  | { kind: "call"; name: "divide" | "binomial" | "nthRoot"; args: Piece[][] }
  /** Only a logarithm has a `base`. */
  | { kind: "function"; name: string; base?: Piece[] }
  | { kind: "power"; exponent: Piece[] }
  | { kind: "group"; brackets: string; inner: Piece[] }
  | { kind: "matrix"; rows: Piece[][][] };

const FUNCTION = /^(?:(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|log|ln|exp)$/;
const SYNONYMS: Record<string, string> = {
  ...{ "−": "-", "⋅": "*", "·": "*", "×": "*", "∗": "*", "÷": "/", "∕": "/", "∶": ":" },
  ...{ "⩽": "≤", "⩾": "≥", "⌀": "∅", "∣": "|", "⟨": "(", "⟩": ")" },
};
const [OPENING, CLOSING] = ["([{⌊⌈", ")]}⌋⌉"];

function token(written: string): Piece[] {
  // U+2061 is the invisible sign that follows a function's name.
  const text = SYNONYMS[written] ?? written.replace("\u2061", "").trim();
  if (text === "") return [];
  if (/^(?:\d+\.?\d*|\.\d+)$/.test(text)) return [{ kind: "number", text }];
  if (FUNCTION.test(text)) return [{ kind: "function", name: text }];
  return [{ kind: /^[\p{L}∞]/u.test(text) ? "symbol" : "sign", text }];
}

function subscripted(base: Element, index: Element): Piece[] {
  const [piece] = flattened(base);
  if (piece?.kind === "function") return [{ ...piece, base: row(index) }];
  if (piece?.kind !== "symbol") throw new Error("a subscript on something other than a name");
  return [{ kind: "symbol", text: `${base.textContent}_${index.textContent}` }];
}

function flattened(element: Element): Piece[] {
  const children = [...element.children];
  const child = (i: number): Element => must(children[i]);
  switch (element.localName) {
    case "math":
    case "mrow":
    case "mstyle":
    case "mpadded":
    case "mspace":
    case "mtd":
      return children.flatMap(flattened);
    case "mn":
    case "mi":
    case "mo":
    case "mtext":
      return token(element.textContent ?? "");
    case "mfrac":
      return [
        { kind: "call", name: element.hasAttribute("linethickness") ? "binomial" : "divide", args: children.map(row) },
      ];
    case "msqrt":
      return [{ kind: "call", name: "nthRoot", args: [grouped(children.flatMap(flattened)), token("2")] }];
    case "mroot":
      return [{ kind: "call", name: "nthRoot", args: children.map(row) }];
    case "msup":
      return [...flattened(child(0)), { kind: "power", exponent: row(child(1)) }];
    case "msub":
      return subscripted(child(0), child(1));
    case "msubsup":
      return [...subscripted(child(0), child(1)), { kind: "power", exponent: row(child(2)) }];
    case "mtable":
      return [{ kind: "matrix", rows: children.map((cells) => [...cells.children].map(row)) }];
    default:
      throw new Error(`<${element.localName}> has no value`);
  }
}

/** Nests what stands in brackets. Any bracket closes any other, as in the interval [0, 1). */
function grouped(pieces: readonly Piece[]): Piece[] {
  const open = [{ bracket: "", inner: [] as Piece[] }];
  for (const piece of pieces) {
    const { bracket, inner } = must(open.at(-1));
    const sign = piece.kind === "sign" ? piece.text : "no sign";
    if (CLOSING.includes(sign) || (sign === "|" && bracket === "|" && inner.length > 0)) {
      open.pop();
      must(open.at(-1)).inner.push({ kind: "group", brackets: bracket + sign, inner });
    } else if (OPENING.includes(sign) || sign === "|") open.push({ bracket: sign, inner: [] });
    else inner.push(piece);
  }
  if (open.length > 1) throw new Error("a bracket is not closed");
  return must(open[0]).inner;
}

const row = (element: Element): Piece[] => grouped(flattened(element));

/** Throws on LaTeX that is broken, or that has no value. */
export function piecesOf(latex: string): Piece[] {
  const markup = temml.renderToString(latex, { xml: true, throwOnError: true });
  return row(must(new DOMParser().parseFromString(markup, "text/xml").documentElement));
}

const BRACKETS: Record<string, string> = { "()": "", "[]": "", "||": "abs", "⌊⌋": "floor", "⌈⌉": "ceil" };

const isWhole = (pieces: readonly Piece[]): boolean =>
  pieces.length === 1 && pieces[0]?.kind === "number" && /^\d+$/.test(pieces[0].text);
const isOperator = (piece?: Piece): boolean => piece?.kind === "sign" && "+-*/:".includes(piece.text);

/** Takes a function's argument from the front of `rest`: a bracket, or the factors up to an operator, as in sin 2x. */
function argumentFrom(rest: Piece[]): Piece[] {
  if (rest[0]?.kind === "group") return rest.splice(0, 1);
  const end = rest.findIndex((piece, i) => i > 0 && (isOperator(piece) || piece.kind === "function"));
  return rest.splice(0, end < 0 ? rest.length : end);
}

function application({ name, base }: Piece & { kind: "function" }, rest: Piece[]): string {
  const power = rest[0]?.kind === "power" ? formulaOf(rest[0].exponent) : undefined;
  if (power) rest.shift();
  const argument = formulaOf(argumentFrom(rest), true);
  if (power === '-"1"' && !name.includes("log")) return `a${name}(${argument})`;
  const call =
    name === "log"
      ? `(log(${argument})/log(${base ? formulaOf(base) : '"10"'}))`
      : `${name.replace("arc", "a").replace("ln", "log")}(${argument})`;
  return power ? `${call}^(${power})` : call;
}

/** Numbers are quoted, so that they reach the arithmetic unrounded. Variables are calls of `symbol`. */
function operand(piece: Piece, rest: Piece[], inFunction: boolean): string {
  const inner = (pieces: readonly Piece[]): string => formulaOf(pieces, inFunction);
  const [next] = rest;
  switch (piece.kind) {
    case "number": {
      if (next?.kind === "number") throw new Error("two numbers stand side by side");
      const isMixed = isWhole([piece]) && next?.kind === "call" && next.name === "divide" && next.args.every(isWhole);
      return isMixed ? `("${piece.text}"+${inner(rest.splice(0, 1))})` : `"${piece.text}"`;
    }
    case "symbol":
      return `symbol(${JSON.stringify(piece.text)})`;
    case "call":
      return `${piece.name}(${piece.args.map(inner)})`;
    case "function":
      return application(piece, rest);
    case "group":
      if (piece.brackets in BRACKETS) return `${BRACKETS[piece.brackets]}(${inner(piece.inner)})`;
  }
  throw new Error(`a ${piece.kind} has no value here`);
}

/**
 * The pieces in mathjs's syntax, with the products and arguments that mathematics leaves implicit written out. A degree
 * sign converts to radians in a function's argument, and is dropped as a unit elsewhere.
 */
export function formulaOf(pieces: readonly Piece[], inFunction = false): string {
  const signs: Record<string, string> = {
    ":": "/",
    "!": "!",
    "%": '/"100"',
    "°": inFunction ? '*symbol("π")/"180"' : "",
  };
  const rest = [...pieces];
  let [formula, afterOperand] = ["", false];
  for (let piece = rest.shift(); piece; piece = rest.shift()) {
    if (piece.kind === "power") formula += `^(${formulaOf(piece.exponent)})`;
    else if (piece.kind === "sign" && (isOperator(piece) || piece.text in signs))
      formula += signs[piece.text] ?? piece.text;
    else formula += (afterOperand ? "*" : "") + operand(piece, rest, inFunction);
    afterOperand = !isOperator(piece);
  }
  if (formula === "") throw new Error("there is no value");
  return formula;
}
