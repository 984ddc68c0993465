/** A row of pieces in mathjs's syntax, with the products and arguments that mathematics leaves implicit written out. */
import type { Piece } from "./pieces.js";

const BRACKETS: Record<string, string> = { "()": "", "[]": "", "||": "abs", "⌊⌋": "floor", "⌈⌉": "ceil" };

const isWhole = (pieces: readonly Piece[]): boolean =>
  pieces.length === 1 && pieces[0]?.kind === "number" && /^\d+$/.test(pieces[0].text);
const isOperator = (piece?: Piece): boolean => piece?.kind === "sign" && "+-*/".includes(piece.text);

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

/** A degree sign counts only in a function's argument. Elsewhere it is a unit. */
export function formulaOf(pieces: readonly Piece[], inFunction = false): string {
  const suffixes: Record<string, string> = { "!": "!", "%": '/"100"', "°": inFunction ? '*symbol("π")/"180"' : "" };
  const rest = [...pieces];
  let [formula, afterOperand] = ["", false];
  for (let piece = rest.shift(); piece; piece = rest.shift()) {
    if (piece.kind === "power") formula += `^(${formulaOf(piece.exponent)})`;
    else if (piece.kind === "sign" && (isOperator(piece) || piece.text in suffixes))
      formula += suffixes[piece.text] ?? piece.text;
    else formula += (afterOperand ? "*" : "") + operand(piece, rest, inFunction);
    afterOperand = !isOperator(piece);
  }
  if (formula === "") throw new Error("there is no value");
  return formula;
}
