/** Reads what Python's `repr` or `json.dumps` writes for plain data. Nothing is run. */

export interface Literal {
  /** The text that it was read from, which keeps what JavaScript's values would lose: tuples, large integers. */
  source: string;
  /** A string's value. */
  text?: string;
  /** The items of a list, a tuple or a set, and the values of a dict by their keys. */
  items?: Literal[];
  fields?: Map<string, Literal>;
}

export const MAX_DEPTH = 64;
/** The limit on a literal's values, each of which costs a few hundred bytes of heap. */
export const MAX_VALUES = 2e6;
const CLOSERS: Record<string, string> = { "[": "]", "(": ")", "{": "}" };
const ESCAPES: Record<string, string> = { n: "\n", r: "\r", t: "\t", a: "\x07", b: "\b", f: "\f", v: "\v", "\n": "" };
const ATOM = /None|True|False|[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?/iy;
const JSON_ATOM = /[\w.+-]+/y;
const SPACE = /\s*/y;

const ESCAPE = /\\(x[\da-fA-F]{2}|u[\da-fA-F]{4}|U[\da-fA-F]{8}|[0-7]{1,3}|[nrtabfv\n\\'"xuU])/g;
/** Matches up to 1000 whole escapes. `replace` holds all its matches in memory, so it gets one stretch at a time. */
const STRETCH = /(?:[^\\]+|\\.[^\\]*){1,1000}/gs;

function escaped(_: string, code: string): string {
  const isHex = /^[xuU]/.test(code);
  if (!isHex && !/^\d/.test(code)) return ESCAPES[code] ?? code;
  const point = isHex ? Number.parseInt(code.slice(1), 16) : Number.parseInt(code, 8);
  if (point <= 0x10ffff) return String.fromCodePoint(point);
  throw new Error(`a Python literal has the bad escape \\${code}`);
}

const unescaped = (body: string): string =>
  body.includes("\\") ? body.replace(STRETCH, (stretch) => stretch.replace(ESCAPE, escaped)) : body;

/** With the syntax "json", the source must already be known to be valid JSON. */
export function parsePythonLiteral(source: string, syntax: "python" | "json" = "python"): Literal {
  let [at, count] = [0, 0];
  const fail = (): never => {
    throw new Error(`not a Python literal, at character ${at}`);
  };
  const match = (pattern: RegExp): boolean => {
    pattern.lastIndex = at;
    if (!pattern.test(source)) return false;
    at = pattern.lastIndex;
    return true;
  };
  const eat = (sign: string): boolean => {
    match(SPACE);
    if (source[at] !== sign) return false;
    at++;
    return true;
  };

  function value(depth: number): Literal {
    if (depth > MAX_DEPTH) throw new Error(`a Python literal is nested over ${MAX_DEPTH} levels deep`);
    if (++count > MAX_VALUES) throw new Error(`a Python literal has over ${MAX_VALUES} values`);
    match(SPACE);
    const [start, first = ""] = [at, source[at]];
    const closer = CLOSERS[first];
    if (first === "'" || first === '"') {
      for (at++; source[at] !== first; at += source[at] === "\\" ? 2 : 1) if (at >= source.length) fail();
      const quoted = source.slice(start, ++at);
      return { text: syntax === "json" ? JSON.parse(quoted) : unescaped(quoted.slice(1, -1)), source: quoted };
    }
    if (!closer) return match(syntax === "json" ? JSON_ATOM : ATOM) ? { source: source.slice(start, at) } : fail();
    const [items, fields] = [[] as Literal[], first === "{" ? new Map<string, Literal>() : undefined];
    for (at++; !eat(closer); ) {
      const item = value(depth + 1);
      if (fields && eat(":")) fields.set(item.text ?? item.source, value(depth + 1));
      else items.push(item);
      if ((!eat(",") && source[at] !== closer) || (fields?.size && items.length)) fail();
    }
    return { source: source.slice(start, at), items, fields };
  }

  const literal = value(0);
  match(SPACE);
  return at === source.length ? literal : fail();
}
