/**
 * Renders Jinja as Python does. Chat templates are written for Python's Jinja, and @huggingface/jinja follows JavaScript
 * in how it prints, compares and loops, and lacks some filters. This file overrides those parts of its interpreter.
 */
import { isDeepStrictEqual } from "node:util";
import { Environment, Interpreter, parse, tokenize } from "@huggingface/jinja";
import type { JsonObject } from "../../util/files.js";
import { numberText, stringifyExact } from "./exact-json.js";

// biome-ignore lint/suspicious/noExplicitAny: the library exports no types for its syntax tree or its values.
type Untyped = any;
/** A node of the library's syntax tree. */
type Node = { type: string; [part: string]: Untyped };
/** A value as the library holds it. A list's or a mapping's `value` is an array or a Map of further values. */
type Value = { type: string; value: Untyped; __bool__(): { value: boolean } };
type Scope = Untyped;

const CONVERTER = new Environment();

/** Converts a plain value to the library's form. Values that are already in that form may stand inside it. */
function wrap(input: Untyped): Value {
  if (typeof input?.__bool__ === "function") return input;
  const holding = (empty: unknown, value: unknown): Value => {
    CONVERTER.variables.delete("value");
    return Object.assign(CONVERTER.set("value", empty), value === undefined ? {} : { value });
  };
  if (typeof input === "bigint") return holding(0, input);
  if (typeof input !== "object" || input === null) return holding(input, undefined);
  if (Array.isArray(input)) return holding([], input.map(wrap));
  const entries: [unknown, unknown][] = input instanceof Map ? [...input] : Object.entries(input);
  return holding({}, new Map(entries.map(([key, item]) => [key, wrap(item)])));
}

function plain({ type, value }: Value): Untyped {
  if (type === "NullValue") return null;
  if (value instanceof Map) return Object.fromEntries(Array.from(value, ([key, item]) => [key, plain(item)]));
  return Array.isArray(value) ? value.map(plain) : value;
}

const isUndefined = ({ type }: Value): boolean => type === "UndefinedValue";
const isCollection = ({ value }: Value): boolean => Array.isArray(value) || value instanceof Map;
const isTrue = (value: Value): boolean => value.__bool__().value;
const equal = (a: Value, b: Value): boolean => isDeepStrictEqual(plain(a), plain(b));

const ESCAPES: Record<string, string> = { "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t" };

/** Python's `repr`. */
function repr(held: Value): string {
  const { type, value } = held;
  if (Array.isArray(value)) return `[${value.map(repr).join(", ")}]`;
  if (value instanceof Map)
    return `{${Array.from(value, ([key, item]) => `${repr(wrap(key))}: ${repr(item)}`).join(", ")}}`;
  if (type === "NullValue") return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value !== "string") return type === "FloatValue" && value % 1 ? numberText(value) : String(held);
  const escaped = value.replace(/[\\\n\r\t]/g, (sign) => ESCAPES[sign] ?? sign);
  return value.includes("'") && !value.includes('"') ? `"${escaped}"` : `'${escaped.replaceAll("'", "\\'")}'`;
}

/** Python's `str`. An undefined value prints as nothing. */
const str = (held: Value): string => (held.type === "StringValue" ? held.value : isUndefined(held) ? "" : repr(held));

/** What a loop over the value yields: a list's items, a mapping's keys or a string's characters. */
function itemsOf(held: Value): Value[] {
  const { value } = held;
  if (isUndefined(held)) return [];
  if (Array.isArray(value)) return value;
  if (value instanceof Map) return Array.from(value.keys(), wrap);
  if (typeof value === "string") return Array.from(value, wrap);
  throw new TypeError(`${repr(held)} is not iterable`);
}

function entriesOf(held: Value): [unknown, Value][] {
  if (held.value instanceof Map || isUndefined(held)) return [...(held.value ?? [])];
  throw new TypeError(`${repr(held)} is not a mapping`);
}

function contains(container: Value, item: Value): boolean {
  if (container.type !== "StringValue") return itemsOf(container).some((other) => equal(other, item));
  if (item.type !== "StringValue") throw new TypeError(`cannot look for ${repr(item)} in a string`);
  return container.value.includes(item.value);
}

/** Python's `strip`, which removes any of the given characters, or else white space. */
function strip(text: string, characters: Value | undefined, sides: "l" | "r" | "lr"): string {
  const isStripped = (sign = ""): boolean =>
    characters?.value === undefined || characters.value === null ? /\s/.test(sign) : characters.value.includes(sign);
  let [start, end] = [0, text.length];
  while (sides !== "r" && start < end && isStripped(text[start])) start++;
  while (sides !== "l" && start < end && isStripped(text[end - 1])) end--;
  return text.slice(start, end);
}

const isIterable = (held: Value): boolean => isCollection(held) || isUndefined(held) || held.type === "StringValue";

/** The tests that take an argument. */
const COMPARISONS: Record<string, (held: Value, other: Value) => boolean> = {
  equalto: equal,
  eq: equal,
  "==": equal,
  sameas: (held, other) => held.value === other.value && held.type === other.type,
  ne: (held, other) => !equal(held, other),
  in: (held, other) => contains(other, held),
};

const TESTS: Record<string, (held: Value, other: Value) => boolean> = {
  iterable: isIterable,
  sequence: isIterable,
  number: ({ value }) => ["number", "bigint", "boolean"].includes(typeof value),
  ...COMPARISONS,
};

/** Applies the test that `select` or its like is given by name. With no name, the value itself must be true. */
function passes(held: Value, [name, other]: Value[]): boolean {
  if (!name) return isTrue(held);
  const test = TESTS[name.value] ?? CONVERTER.tests.get(name.value);
  if (!test) throw new Error(`Unknown test: ${name.value}`);
  return test(held, other as Value);
}

function attribute(held: Value, path: Value | undefined): Value {
  const step = ({ value }: Value, key: string): Value => wrap(value instanceof Map ? value.get(key) : value?.[key]);
  return String(path?.value).split(".").reduce(step, held);
}

type Filter = (held: Value, args: Value[], keywords: JsonObject) => unknown;

const FILTERS: Record<string, Filter> = {
  string: str,
  upper: (held) => str(held).toUpperCase(),
  lower: (held) => str(held).toLowerCase(),
  trim: (held, [characters]) => strip(str(held), characters, "lr"),
  tojson: (held, _, style) => stringifyExact(plain(held), style),
  length: (held) => (held.type === "StringValue" ? [...held.value] : itemsOf(held)).length,
  passes,
  list: itemsOf,
  items: entriesOf,
  first: (held) => itemsOf(held)[0],
  last: (held) => itemsOf(held).at(-1),
  join: (held, [separator]) =>
    itemsOf(held)
      .map(str)
      .join(separator?.value ?? ""),
  select: (held, test) => itemsOf(held).filter((item) => passes(item, test)),
  reject: (held, test) => itemsOf(held).filter((item) => !passes(item, test)),
  selectattr: (held, [path, ...test]) => itemsOf(held).filter((item) => passes(attribute(item, path), test)),
  rejectattr: (held, [path, ...test]) => itemsOf(held).filter((item) => !passes(attribute(item, path), test)),
  unique(held, _, { case_sensitive }) {
    const keys = itemsOf(held).map((item) => (case_sensitive ? repr(item) : repr(item).toLowerCase()));
    return itemsOf(held).filter((_, i) => keys.indexOf(keys[i] ?? "") === i);
  },
};

const STRING_METHODS: Record<string, (text: string, args: Value[]) => unknown> = {
  strip: (text, [characters]) => strip(text, characters, "lr"),
  lstrip: (text, [characters]) => strip(text, characters, "l"),
  rstrip: (text, [characters]) => strip(text, characters, "r"),
  join: (text, [items]) => itemsOf(wrap(items)).map(str).join(text),
};

/** A mapping's methods come before its keys, so a tool may have a parameter that is called "items". */
const MAPPING_METHODS: Record<string, (mapping: Map<unknown, Value>, args: Value[]) => unknown> = {
  items: (mapping) => [...mapping],
  keys: (mapping) => [...mapping.keys()],
  values: (mapping) => [...mapping.values()],
  get: (mapping, [key, fallback]) => mapping.get(key?.value) ?? fallback ?? null,
};

const OPERATORS: Record<string, (left: Value, right: Value) => unknown> = {
  "==": equal,
  "!=": (left, right) => !equal(left, right),
  in: (left, right) => contains(right, left),
  "not in": (left, right) => !contains(right, left),
  "~": (left, right) => str(left) + str(right),
};

/** A node that stands for a value which is already known, so that the library does not evaluate it again. */
const known = (value: Value): Node => ({ type: "Known", value });

const LibraryInterpreter: new (scope: Scope) => { evaluate(node: Node | undefined, scope: Scope): Value } = Interpreter;

class PythonInterpreter extends LibraryInterpreter {
  private readonly brokenLoops = new Set<Scope>();

  override evaluate(node: Node | undefined, scope: Scope): Value {
    switch (node?.type) {
      case "Known":
        return node.value;
      case "Print":
        return wrap(str(this.evaluate(node.value, scope)));
      case "Iteration":
        return wrap(this.iteration(node.body, scope));
      case "FilterExpression":
        return this.filter(this.evaluate(node.operand, scope), node.filter, scope);
      case "BinaryExpression":
        return this.binary(node, scope);
      case "CallExpression":
        return this.call(node, scope);
      case "MemberExpression":
        return this.member(node, scope);
      case "TestExpression": {
        const isMet = passes(this.evaluate(node.operand, scope), [wrap(node.test.value)]);
        return wrap(isMet !== node.negate);
      }
      case "ObjectLiteral": {
        // The library allows only strings as keys.
        const entries = Array.from(node.value as Map<Node, Node>, (entry) => this.each(entry, scope));
        return wrap(new Map(entries.map(([key, item]) => [key?.value, item])));
      }
      default:
        return super.evaluate(node, scope);
    }
  }

  private each(nodes: readonly Node[], scope: Scope): Value[] {
    return nodes.map((node) => this.evaluate(node, scope));
  }

  /**
   * One pass of a loop. As in Python, its variables end with it, and what it wrote before a `break` or `continue` is kept.
   */
  private iteration(body: readonly Node[], loop: Scope): string {
    const scope = new Environment(loop);
    let text = "";
    const goesOn = (node: Node): boolean => {
      if (node.type === "If")
        return (isTrue(this.evaluate(node.test, scope)) ? node.body : node.alternate).every(goesOn);
      if (node.type === "Break") this.brokenLoops.add(loop);
      if (node.type === "Break" || node.type === "Continue") return false;
      text += this.evaluate(node, scope).value ?? "";
      return true;
    };
    if (!this.brokenLoops.has(loop)) body.every(goesOn);
    return text;
  }

  private filter(held: Value, filter: Node, scope: Scope): Value {
    const [name, given]: [string, Node[]] = [(filter.callee ?? filter).value, filter.args ?? []];
    const isKeyword = ({ type }: Node): boolean => type === "KeywordArgumentExpression";
    const positional = given.filter((node) => !isKeyword(node));
    if (name === "map" && positional[0]) {
      const callee = { type: "Identifier", value: this.evaluate(positional[0], scope).value };
      const inner = given.length > 1 ? { type: "CallExpression", callee, args: given.slice(1) } : callee;
      return wrap(itemsOf(held).map((item) => this.filter(item, inner, scope)));
    }
    const own = FILTERS[name];
    if (own) {
      const keywords = given.filter(isKeyword).map(({ key, value }) => [key.value, plain(this.evaluate(value, scope))]);
      return wrap(own(held, this.each(positional, scope), Object.fromEntries(keywords)));
    }
    // The library's dictsort takes every key for a string.
    if (name === "dictsort" && itemsOf(held).some(({ value }) => typeof value === "number"))
      return wrap(entriesOf(held).sort(([a], [b]) => Number(a) - Number(b)));
    const operand = known(name === "replace" ? wrap(str(held)) : held);
    return super.evaluate({ type: "FilterExpression", operand, filter }, scope);
  }

  private binary(node: Node, scope: Scope): Value {
    const operator: string = node.operator.value;
    if (operator === "and" || operator === "or") return super.evaluate(node, scope);
    const [left, right] = [this.evaluate(node.left, scope), this.evaluate(node.right, scope)];
    const own = OPERATORS[operator];
    if (own) return wrap(own(left, right));
    // The library would write "[object Map]".
    if (operator === "+" && isCollection(left) !== isCollection(right))
      throw new TypeError("cannot add a list or a mapping to another kind of value");
    return super.evaluate({ ...node, left: known(left), right: known(right) }, scope);
  }

  private call(node: Node, scope: Scope): Value {
    const { callee } = node;
    if (callee.value === "dict") {
      // `namespace` takes the same arguments as `dict`, which the library lacks.
      return wrap(super.evaluate({ ...node, callee: { ...callee, value: "namespace" } }, scope).value);
    }
    if (callee.type !== "MemberExpression" || callee.computed) return super.evaluate(node, scope);
    const [object, name]: [Value, string] = [this.evaluate(callee.object, scope), callee.property.value];
    const methods = object.type === "StringValue" ? STRING_METHODS : object.value instanceof Map ? MAPPING_METHODS : {};
    const own = methods[name];
    if (own) return wrap(own(object.value, this.each(node.args, scope)));
    return super.evaluate({ ...node, callee: { ...callee, object: known(object) } }, scope);
  }

  private member(node: Node, scope: Scope): Value {
    if (!node.computed || node.property.type === "SliceExpression") return super.evaluate(node, scope);
    const [object, key] = [this.evaluate(node.object, scope), this.evaluate(node.property, scope)];
    if (key.type !== "StringValue" && object.value instanceof Map) return wrap(object.value.get(key.value));
    return super.evaluate({ ...node, object: known(object), property: known(key) }, scope);
  }
}

const STATEMENTS = new Set(["If", "For", "Set", "Macro", "CallStatement", "FilterStatement", "Break", "Continue"]);

/** Marks the expressions that a block prints, and the passes of a loop, which may run over whatever Python can iterate. */
function prepare(node: Node): Node {
  if (node.type === "StringLiteral" || node.type === "Comment") return node;
  if (node.type !== "Program" && !STATEMENTS.has(node.type)) return { type: "Print", value: node };
  for (const block of ["body", "alternate", "defaultBlock"]) node[block] &&= node[block].map(prepare);
  if (node.type === "For") {
    node.body = [{ type: "Iteration", body: node.body }];
    const [holder, part] = node.iterable.type === "SelectExpression" ? [node.iterable, "lhs"] : [node, "iterable"];
    holder[part] = { type: "FilterExpression", operand: holder[part], filter: { type: "Identifier", value: "list" } };
  }
  return node;
}

/** The library cannot parse a test with an argument, so `x is sameas y` becomes `x | passes("sameas", y) is true`. */
function withTestsAsFilters(tokens: Node[]): Node[] {
  const isWord = (at: number, word: string): boolean => tokens[at]?.type === "Identifier" && tokens[at].value === word;
  const lex = (code: string): Node[] => tokenize(`{{ ${code} }}`).slice(1, -1);
  for (let at = 0; at < tokens.length; at++) {
    if (!isWord(at, "is")) continue;
    const named = at + (isWord(at + 1, "not") ? 2 : 1);
    const name = tokens[named]?.value;
    if (!Object.hasOwn(COMPARISONS, name)) continue;
    // The argument is one token, or all that one pair of brackets holds.
    let [end, depth] = [named + 1, 0];
    do {
      const type = tokens[end++]?.type ?? "";
      depth += Number(type.startsWith("Open")) - Number(type.startsWith("Close"));
    } while (depth > 0 && end < tokens.length);
    const [verb, argument] = [tokens.slice(at, named), tokens.slice(named + 1, end)];
    tokens.splice(at, end - at, ...lex(`| passes("${name}",`), ...argument, ...lex(")"), ...verb, ...lex("true"));
  }
  return tokens;
}

function range(...bounds: number[]): number[] {
  const [start = 0, stop = 0, step = 1] = bounds.length === 1 ? [0, ...bounds] : bounds;
  return Array.from({ length: Math.max(0, Math.ceil((stop - start) / step)) }, (_, i) => start + i * step);
}

const GLOBALS = { true: true, false: false, none: null, True: true, False: false, None: null, range };

/** Parses a template once, and returns the function that renders it. A variable may be a function of plain values. */
export function compileJinja(source: string): (variables: JsonObject) => string {
  // Python's Jinja reads every kind of line end as "\n".
  const tokens = tokenize(source.replace(/\r\n?/g, "\n"), { lstrip_blocks: true, trim_blocks: true });
  const program = prepare(parse(withTestsAsFilters(tokens)));
  return (variables) => {
    const scope = new Environment();
    for (const [name, value] of Object.entries({ ...variables, ...GLOBALS })) scope.setVariable(name, wrap(value));
    return new PythonInterpreter(scope).evaluate(program, scope).value;
  };
}
