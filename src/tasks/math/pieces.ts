/** LaTeX as a row of pieces. Temml parses it into MathML, which has one spelling for each of LaTeX's many. */
import { DOMParser, type Element } from "@xmldom/xmldom";
import temml from "temml";
import { must } from "../../util/errors.js";

export type Piece =
  | { kind: "number" | "symbol" | "sign"; text: string }
  | { kind: "call"; name: "divide" | "binomial" | "nthRoot"; args: Piece[][] }
  /** `base` is a logarithm's. */
  | { kind: "function"; name: string; base?: Piece[] }
  | { kind: "power"; exponent: Piece[] }
  | { kind: "group"; brackets: string; inner: Piece[] }
  | { kind: "matrix"; rows: Piece[][][] };

const FUNCTION = /^(?:(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|log|ln|exp)$/;
const SYNONYMS: Record<string, string> = {
  ...{ "−": "-", "⋅": "*", "·": "*", "×": "*", "∗": "*", "÷": "/", "∕": "/", ":": "/", "∶": "/" },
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
