/** The calls of tools that are written as code: Python's `name(key=value)`, and Gemma 4's `call:name{key:value}`. */
import type { JsonObject } from "../../util/files.js";
import { parseExact, stringifyExact } from "./exact-json.js";

/** How a language writes strings. Numbers, lists and objects are as in JSON or Python. */
export interface Strings {
  /** The source of a regular expression for one string, with its quotes. */
  pattern: string;
  textOf(literal: string): string;
}

const ESCAPES: Record<string, string> = { n: "\n", t: "\t", r: "\r", b: "\b", f: "\f" };

/**
 * Some of LFM's templates do not escape a quote inside a string, so a quote ends a string only before punctuation that
 * can follow one.
 */
export const PYTHON_STRINGS: Strings = {
  pattern: ['"', "'"].map((quote) => String.raw`${quote}(?:[^\\]|\\[^])*?${quote}(?=\s*[,:)\]}])`).join("|"),
  textOf: (literal) =>
    literal
      .slice(1, -1)
      .replace(/\\(?:(x[\da-fA-F]{2}|u[\da-fA-F]{4}|U000[\da-fA-F]{5})|([ntrbf'"\\]))/g, (_, code, sign) =>
        code ? String.fromCodePoint(Number.parseInt(code.slice(1), 16)) : (ESCAPES[sign] ?? sign),
      ),
};

const GEMMA_QUOTE = '<|"|>';
/** Gemma's quote is a token of its own, and nothing inside a string is escaped. */
export const GEMMA_STRINGS: Strings = {
  pattern: String.raw`<\|"\|>[^]*?<\|"\|>`,
  textOf: (literal) => literal.slice(GEMMA_QUOTE.length, -GEMMA_QUOTE.length),
};

const WORDS = new Map(Object.entries({ true: true, True: true, false: false, False: false, null: null, None: null }));
const NAME = String.raw`[\w.:-]+`;
/** A model that writes brackets without end must not exhaust the stack. */
const MOST_DEPTH = 100;

/** A text that is read from left to right. A method throws a `SyntaxError` that tells the model what was expected. */
class Reader {
  private at = 0;

  constructor(
    private readonly text: string,
    private readonly strings: Strings,
  ) {}

  /** Moves past white space and a match of `pattern`, and returns the match, if there is one here. */
  take(pattern: string): string | undefined {
    const sticky = new RegExp(String.raw`\s*(${pattern})`, "y");
    sticky.lastIndex = this.at;
    const found = sticky.exec(this.text);
    if (found) this.at = sticky.lastIndex;
    return found?.[1];
  }

  expect(pattern: string, what: string): string {
    return this.take(pattern) ?? this.fail(what);
  }

  private fail(what: string): never {
    throw new SyntaxError(`it must have ${what} at character ${this.at + 1}`);
  }

  /** Reads items with commas between them, up to the bracket `close`. */
  items<T>(close: string, item: () => T): T[] {
    const items: T[] = [];
    while (!this.take(`\\${close}`)) {
      items.push(item());
      this.expect(`,|(?=\\${close})`, `"," or "${close}"`);
    }
    return items;
  }

  /** Reads pairs of a key, `sign` and a value, up to the bracket `close`. */
  fields(close: string, sign: string, depth = 0): JsonObject {
    const field = (): [string, unknown] => {
      const key = this.string() ?? this.expect(`[^${sign},(){}[\\]]+`, "a key").trimEnd();
      this.expect(sign, `"${sign}"`);
      return [key, this.value(depth + 1)];
    };
    return Object.fromEntries(this.items(close, field));
  }

  private string(): string | undefined {
    const literal = this.take(this.strings.pattern);
    return literal && this.strings.textOf(literal);
  }

  private value(depth: number): unknown {
    if (depth > MOST_DEPTH) this.fail("fewer brackets");
    const text = this.string();
    if (text !== undefined) return text;
    const open = this.take("[[({]");
    if (open === "{") return this.fields("}", ":", depth);
    if (open) return this.items(open === "[" ? "]" : ")", () => this.value(depth + 1));
    const word = this.take([...WORDS.keys()].join("|"));
    if (word) return WORDS.get(word);
    return parseExact(this.expect(String.raw`-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?`, "a value"));
  }
}

interface Call {
  name: string;
  arguments: JsonObject;
}

/** Reads a list of calls, as LFM writes them, or one call a line, as OLMo does. */
export function pythonCalls(text: string): Call[] {
  const reader = new Reader(text, PYTHON_STRINGS);
  const isList = reader.take("\\[");
  const calls: Call[] = [];
  do {
    const name = reader.expect(NAME, "a tool's name");
    reader.expect("\\(", '"("');
    calls.push({ name, arguments: reader.fields(")", "=") });
    reader.take(",");
  } while (reader.take(isList ? "\\]\\s*$" : "$") === undefined);
  return calls;
}

export function pythonCall(name: string, input: object): string {
  const write = (value: unknown): string =>
    value === null ? "None" : typeof value === "boolean" ? (value ? "True" : "False") : stringifyExact(value);
  const fields = Object.entries(input).map(([key, value]) => `${key}=${write(value)}`);
  return `${name}(${fields.join(", ")})`;
}

export function gemmaCall(text: string): Call[] {
  const reader = new Reader(text, GEMMA_STRINGS);
  reader.expect("call:", '"call:"');
  const name = reader.expect(NAME, "a tool's name");
  reader.expect("\\{", '"{"');
  const call = { name, arguments: reader.fields("}", ":") };
  reader.expect("$", "its end");
  return [call];
}
