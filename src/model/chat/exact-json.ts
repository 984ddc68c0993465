/** JSON as Python reads and writes it, in which integers have no limit. */

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

const isBigInteger = (token: string): boolean => /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));

/** Parses JSON. An integer that a number cannot hold exactly becomes a bigint, or what `fromDigits` makes of it. */
export function parseExact(text: string, fromDigits: (digits: string) => unknown = BigInt): unknown {
  const value: unknown = JSON.parse(text);
  if (!/(?<![\d.])\d{16}/.test(text)) return value;
  // Node 20 does not show a reviver the source, so big integers pass through it as strings with a unique mark.
  const mark = crypto.randomUUID();
  const marked = text.replace(STRING_OR_NUMBER, (token) => (isBigInteger(token) ? `"${mark}${token}"` : token));
  return JSON.parse(marked, (_, item) =>
    typeof item === "string" && item.startsWith(mark) ? fromDigits(item.slice(mark.length)) : item,
  );
}

/** Parses as `parseExact` does, and returns undefined if the text is not JSON. */
export function jsonOrUndefined(text: string): unknown {
  try {
    return parseExact(text);
  } catch {
    return undefined;
  }
}

/** Writes a number as Python does, which takes to an exponent of at least two digits below 0.0001. */
export function numberText(value: number): string {
  const isSmall = value !== 0 && Math.abs(value) < 1e-4;
  return isSmall ? value.toExponential().replace(/e-(\d)$/, "e-0$1") : String(value);
}

/** The arguments of Python's `json.dumps`. */
export interface JsonStyle {
  indent?: number | null;
  separators?: [item: string, key: string] | null;
  sort_keys?: boolean;
  ensure_ascii?: boolean;
}

/** Writes JSON as `json.dumps` does in a chat template: with spaces, and with a bigint as its digits. */
export function stringifyExact(value: unknown, style: JsonStyle = {}, margin = "\n"): string {
  if (typeof value === "bigint") return String(value);
  if (typeof value === "number") return numberText(value);
  if (typeof value !== "object" || value === null) {
    const text = JSON.stringify(value ?? null);
    const escaped = (sign: string): string => `\\u${sign.charCodeAt(0).toString(16).padStart(4, "0")}`;
    return style.ensure_ascii ? text.replace(/[^ -~]/g, escaped) : text;
  }
  const isIndented = typeof style.indent === "number";
  const [comma, colon] = style.separators ?? [isIndented ? "," : ", ", ": "];
  const [outer, inner] = isIndented ? [margin, margin + " ".repeat(style.indent ?? 0)] : ["", ""];
  const write = (item: unknown): string => stringifyExact(item, style, inner);
  const enclose = (open: string, items: string[], close: string): string =>
    items.length === 0 ? open + close : open + inner + items.join(comma + inner) + outer + close;
  if (Array.isArray(value)) return enclose("[", value.map(write), "]");
  const entries = Object.entries(value).filter(([, item]) => item !== undefined);
  if (style.sort_keys) entries.sort(([a], [b]) => (a < b ? -1 : 1));
  const fields = entries.map(([key, item]) => write(key) + colon + write(item));
  return enclose("{", fields, "}");
}
