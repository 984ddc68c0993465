/**
 * Evaluates and compares formulas with mathjs. Rational arithmetic is exact; other real values have 80 digits, and complex ones
 * about 15. Formulas with variables are compared by their values at a few fixed points.
 */
import { createRequire } from "node:module";
import type { BigNumber, Complex, Fraction, MathJsInstance, MathNode } from "mathjs";
import { must } from "../../util/errors.js";
import { range } from "../../util/numbers.js";
import { keyedInteger } from "../../util/random.js";

// The bundle loads ten times as fast as the package's thousand modules.
const math: MathJsInstance = createRequire(import.meta.url)("mathjs/lib/browser/math.js");
math.config({ number: "BigNumber", precision: 80, relTol: 1e-70, absTol: 1e-75 });

export type Formula = MathNode;
type Quantity = Fraction | BigNumber | Complex;
/** Gives each variable a value. */
type Point = (name: string) => Fraction;

/** The limits on the bits of an exact power and on the factors of a factorial. */
const [MAX_BITS, MAX_FACTORS] = [40_000, 3000];
const EXACT = new Set(["add", "subtract", "multiply", "divide", "unaryMinus", "unaryPlus", "abs", "floor", "ceil"]);
const CONSTANTS = new Map<string, unknown>([
  ["π", math.pi],
  ["e", math.e],
  ["i", math.i],
  ["∞", math.bignumber(Infinity)],
]);

const call = (name: string, ...args: unknown[]): Quantity =>
  must((math as unknown as Record<string, (...args: unknown[]) => Quantity>)[name])(...args);
const inexact = (value: Quantity): BigNumber | Complex =>
  math.isFraction(value) ? math.bignumber(String(value.s * value.n)).div(String(value.d)) : value;
const isWhole = (value: Quantity): value is Fraction => math.isFraction(value) && value.d === 1n;
const size = (value: Quantity): BigNumber => math.bignumber(call("abs", inexact(value)) as BigNumber);

/** The falling factorial, n (n − 1) ⋯ (n − k + 1) */
function falling(n: Fraction, k: Fraction): Fraction {
  if (k.s < 0 || k.n > MAX_FACTORS) throw new Error("the factorial is out of range");
  return range(Number(k.n)).reduce((product, i) => product.mul(n.sub(i)), math.fraction(1));
}

function applied(name: string, args: Quantity[]): Quantity {
  const [a, b] = [must(args[0]), must(args.at(-1))];
  if (args.every(math.isFraction) && EXACT.has(name)) return call(name, ...args);
  if (math.isFraction(a) && isWhole(b)) {
    if (name === "factorial") return falling(b, b);
    if (name === "binomial") return falling(a, b).div(falling(b, b));
    if (name === "pow") {
      if (BigInt((a.n * a.d).toString(2).length - 1) * b.n > MAX_BITS) throw new Error("the power is too large");
      return a.pow(b);
    }
  }
  if (name === "binomial") throw new Error("a binomial coefficient needs a whole number below");
  const isSquareRoot = name === "nthRoot" && isWhole(b) && b.equals(2);
  // mathjs mixes complex numbers with floats only.
  const asFloat = (arg: Quantity): Complex | number => (math.isComplex(arg) ? arg : math.number(arg));
  const operands = args.some(math.isComplex) ? args.map(asFloat) : args.map(inexact);
  const result = isSquareRoot ? call("sqrt", operands[0]) : call(name, ...operands);
  const value = typeof result === "number" ? math.complex(result, 0) : result;
  if (!size(value).isFinite() && !name.startsWith("unary")) throw new Error("the value is not finite");
  return value;
}

function valueAt(node: Formula, point: Point): Quantity {
  if (math.isConstantNode(node)) return math.fraction(String(node.value).replace(/\.$/, ""));
  if (math.isParenthesisNode(node)) return valueAt(node.content, point);
  if (!math.isOperatorNode(node) && !math.isFunctionNode(node)) throw new Error(`a ${node.type} has no value`);
  const name = String(node.fn);
  if (name === "symbol") {
    const symbol = JSON.parse(String(node.args[0]));
    return (CONSTANTS.get(symbol) as Quantity | undefined) ?? point(symbol);
  }
  return applied(
    name,
    node.args.map((arg) => valueAt(arg, point)),
  );
}

export const parseFormula = (source: string): Formula => math.parse(source);

export function variablesOf(formula: Formula): string[] {
  const names = formula
    .filter((node) => math.isFunctionNode(node) && String(node.fn) === "symbol")
    .map((node): string => JSON.parse(String((node as MathNode & { args: MathNode[] }).args[0])));
  return [...new Set(names)].filter((name) => !CONSTANTS.has(name));
}

const drawn = (name: string, point: number, most: number): number => 2 + (keyedInteger(["point", point, name]) % most);
/** The first three points are whole numbers, at which factorials and (−1)ⁿ have values. */
const POSITIVE: Point[] = [
  ...range(3).map((i) => (name: string) => math.fraction(drawn(name, i, 30))),
  ...[9973, 1009].map((d) => (name: string) => math.fraction(drawn(name, d, 9000), d)),
];
/** These points have negative values, which tell x from |x|. */
const NEGATIVE: Point[] = [
  (name) => math.fraction(-drawn(name, 3, 90_000), 1013),
  ...range(2, 4).map((i) => (name: string) => math.fraction(drawn(name, i, 9000) - 4500, 1019)),
];

/** The values of two formulas, at each point where both have one. Roots and logarithms of negative numbers are left out. */
function valuePairs(a: Formula, b: Formula): [Quantity, Quantity][] {
  const isConstant = [a, b].every((formula) => variablesOf(formula).length === 0);
  return (isConstant ? POSITIVE.slice(0, 1) : [...POSITIVE, ...NEGATIVE]).flatMap((point) => {
    try {
      const pair: [Quantity, Quantity] = [valueAt(a, point), valueAt(b, point)];
      return NEGATIVE.includes(point) && pair.some(math.isComplex) ? [] : [pair];
    } catch {
      return [];
    }
  });
}

function areEqual(a: Quantity, b: Quantity): boolean {
  if (math.isFraction(a) && math.isFraction(b)) return a.equals(b);
  if (!size(a).isFinite() || !size(b).isFinite()) return String(a) === String(b);
  const gap = size(applied("subtract", [a, b]));
  const rounding = size(a)
    .add(size(b))
    .add(1)
    .mul([a, b].some(math.isComplex) ? 1e-14 : 1e-70);
  // A value that is too large to be known to the last unit equals no whole number.
  return gap.lte(rounding) && (rounding.lt(0.5) || !(isWhole(a) || isWhole(b)));
}

export function sameFormula(a: Formula, b: Formula): boolean {
  const pairs = valuePairs(a, b);
  return pairs.length > 0 && pairs.every(([x, y]) => areEqual(x, y));
}

/** The sign of c, if a = c b for some constant c other than 0. */
export function signOfRatio(a: Formula, b: Formula): number | undefined {
  const zero = math.fraction(0);
  const pairs = valuePairs(a, b).filter((pair) => !pair.every((value) => areEqual(value, zero)));
  if (pairs.length < 2 || pairs.flat().some((value) => areEqual(value, zero) || !size(value).isFinite()))
    return undefined;
  const ratios = pairs.map((pair) => applied("divide", pair));
  const first = must(ratios[0]);
  if (!ratios.every((ratio) => areEqual(ratio, first))) return undefined;
  return Math.sign(math.isComplex(first) ? first.re : math.number(first));
}

/** A decimal counts as a rounded value from 6 places on. Digits beyond the 15 that a float holds are not compared. */
const [LEAST_PLACES, MOST_DIGITS] = [6, 15];

/** Whether `decimal`, such as 0.666667, is the value of `exact` rounded. A whole number is never rounded. */
export function isRounding(decimal: string, exact: Formula): boolean {
  const places = decimal.split(".")[1]?.length ?? 0;
  if (places < LEAST_PLACES || variablesOf(exact).length > 0) return false;
  const written = math.bignumber(decimal);
  const value = inexact(valueAt(exact, must(POSITIVE[0])));
  if (math.isComplex(value) || written.isInteger() || areEqual(value, value.round())) return false;
  const kept = Math.max(LEAST_PLACES, Math.min(places, MOST_DIGITS - 1 - written.e));
  const gap = written.sub(value).abs();
  // Six places of a tiny value may hold only a digit or two of it.
  return gap.lte(`5e-${kept + 1}`) && gap.lt(value.abs().mul(1e-3));
}

/** Whether both are known units, and not the same one. */
export function unitsDiffer(a: string, b: string): boolean {
  if (a.startsWith("base ") && b.startsWith("base ")) return a !== b;
  try {
    return a !== "" && b !== "" && !math.unit(`1 ${a}`).equals(math.unit(`1 ${b}`));
  } catch {
    return false;
  }
}
