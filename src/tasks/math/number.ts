/** Numbers as people and models write them, compared as exact fractions. */

export type Fraction = readonly [numerator: bigint, denominator: bigint];

const MAX_LENGTH = 200;
/** Markup around a value, and the currency, percent and degree signs that do not change it. */
const WRAPPERS = [
  /^\\(?:boxed|fbox|text|textbf|mathbf|mathrm)\s*\{(.*)\}$/s,
  /^\$(.*)\$$/s,
  /^\\\((.*)\\\)$/s,
  /^\\\[(.*)\\\]$/s,
  /^\*\*(.*)\*\*$/s,
  /^(?:\\?\$|[€£])(.*)$/s,
  /^(.*?)(?:\\?%|°|\^\\circ|\^\{\\circ\}|\.)$/s,
];
const DECIMAL = /^([+-]?)(\d+|[1-9]\d{0,2}(?:,\d{3})+|(?=\.\d))(?:\.(\d+))?(?:e([+-]?\d{1,3}))?$/i;
const QUOTIENTS = [/^([+-]?)\\[dt]?frac\s*(?:\{([^{}]*)\}|(\d))\s*(?:\{([^{}]*)\}|(\d))$/, /^()([^/]+)\/([^/]+)$/];

function decimal(text: string | undefined): Fraction | undefined {
  const match = text?.trim().match(DECIMAL);
  if (!match) return undefined;
  const [, sign, whole = "", decimals = "", exponent = "0"] = match;
  const digits = BigInt(whole.replaceAll(",", "") + decimals) * (sign === "-" ? -1n : 1n);
  const shift = BigInt(Number(exponent) - decimals.length);
  return shift >= 0n ? [digits * 10n ** shift, 1n] : [digits, 10n ** -shift];
}

function unwrap(text: string): string {
  for (const wrapper of WRAPPERS) {
    const inner = text.match(wrapper)?.[1];
    if (inner !== undefined) return unwrap(inner.trim());
  }
  return text;
}

/** Returns undefined unless the whole text is one value, so that an answer which hedges is not a number. */
export function parseNumber(written: string): Fraction | undefined {
  if (written.length > MAX_LENGTH) return undefined;
  if (/^\d+$/.test(written)) return [BigInt(written), 1n];
  const text = unwrap(written.trim())
    .replace(/[−–]/g, "-")
    .replace(/\{,\}|,?\\[,!]/g, ",")
    .replace(/^([+-])\s*(?:\\?\$)?/, "$1");
  for (const quotient of QUOTIENTS) {
    const parts = text.match(quotient)?.filter((part) => part !== undefined);
    if (!parts) continue;
    const [top, bottom] = [decimal(parts[2]), decimal(parts[3])];
    if (!top || !bottom || bottom[0] === 0n) return undefined;
    return [top[0] * bottom[1] * (parts[1] === "-" ? -1n : 1n), top[1] * bottom[0]];
  }
  return decimal(text);
}

export function sameNumber(a: string, b: string): boolean {
  const [x, y] = [parseNumber(a), parseNumber(b)];
  return x !== undefined && y !== undefined && x[0] * y[1] === y[0] * x[1];
}
