/** The rows of the code task: our own, HumanEval's, MBPP's, PrimeIntellect's and LiveBench's. */
import { inflateSync } from "node:zlib";
import { z } from "zod";
import { valueAt } from "../../data/columns.js";
import { fieldOf, isObject, noField } from "../../data/row.js";
import { blame } from "../../util/errors.js";
import { type JsonObject, validate } from "../../util/files.js";
import { type Literal, MAX_DEPTH, MAX_VALUES, parsePythonLiteral } from "./python-literal.js";

/** Arguments and the expected value, as source text that the checker reads. */
interface Call {
  syntax: "python" | "json";
  input: string;
  output: string;
  /** Set if the expected value may stand inside a list of one item. */
  mayWrap: boolean;
}

export interface CodeRow {
  question: string;
  /** Code that goes before the model's. */
  before: string;
  /** Tests on standard input and output. */
  runs: { input: string; output: string }[];
  /** Tests of functions: a `check(candidate)` that may use what `before` defines, cases, or statements that assert. */
  calls?: { name?: string; test?: string; cases?: Call[]; asserts?: string[] };
  /** The benchmark whose own rules the tests follow, where those differ from ours. */
  rules?: "livebench";
  solution?: string;
}

const MAX_UNPACKED_BYTES = 256e6;
const MAX_TESTS = 100_000;
const MAX_ARGUMENTS = 1000;
const testsOf = <T>(test: z.ZodType<T>): z.ZodType<T[]> =>
  z.array(z.unknown()).max(MAX_TESTS, { abort: true }).pipe(z.array(test));
const filled = z.string().regex(/\S/, "expected some text");
const ROUNDED = "a test has a whole number that is too large to be read exactly";
const isRounded = (value: unknown): boolean => Number.isInteger(value) && !Number.isSafeInteger(value);
const line = z.union([z.string(), z.number()]);
const lines = z
  .union([line, z.array(line)])
  .transform((written) => [written].flat())
  .refine((all) => !all.some(isRounded), `${ROUNDED}; write it in quotes`)
  .transform((all) => all.join("\n"));
const runs = testsOf(z.object({ input: lines, output: lines }));

function required<T>(row: JsonObject, name: string, schema: z.ZodType<T>): T {
  const value = valueAt(row, name);
  if (value === undefined) throw noField(row, name);
  return validate(schema, value, `"${name}"`);
}

/** A few kilobytes can unpack to more JSON values than the heap holds, so they are counted before they are parsed. */
function hasTooManyValues(json: string): boolean {
  let [count, isQuoted] = [0, false];
  for (let at = 0; json.length > MAX_VALUES && at < json.length && count <= MAX_VALUES; at++) {
    const sign = json[at];
    if (sign === "\\") at++;
    else if (sign === '"') isQuoted = !isQuoted;
    else if (!isQuoted && (sign === "," || sign === "[" || sign === "{")) count++;
  }
  return count > MAX_VALUES;
}

/** Reads a field, and parses it if it is JSON text, which is how a table's cell holds a list. */
function parsed(row: JsonObject, name: string): unknown {
  const value = fieldOf(row, name);
  if (typeof value !== "string") return value;
  if (hasTooManyValues(value)) throw new Error(`"${name}" has over ${MAX_VALUES} values`);
  return blame(`"${name}" is not JSON`, () => JSON.parse(value));
}

function own(row: JsonObject): CodeRow {
  if (fieldOf(row, "tests") === undefined) throw noField(row, "tests");
  return {
    question: required(row, "question", filled),
    before: "",
    runs: validate(runs, parsed(row, "tests"), '"tests"'),
  };
}

function humanEval(row: JsonObject): CodeRow {
  const before = required(row, "prompt", filled);
  return {
    question: `Complete this Python function.\n\n\`\`\`python\n${before.trim()}\n\`\`\``,
    before: `${before.trimEnd()}\n`,
    runs: [],
    calls: { name: required(row, "entry_point", filled).trim(), test: required(row, "test", filled) },
  };
}

/** The text of an MBPP problem does not name its function, so the question needs a test. */
function mbpp(row: JsonObject): CodeRow {
  const statements = (name: string): string[] => validate(testsOf(filled), parsed(row, name) ?? [], `"${name}"`);
  const tests = statements("test_list").map((test) => test.trim());
  const setup = validate(z.string().nullish(), fieldOf(row, "test_setup_code"), '"test_setup_code"') ?? "";
  const text = required(row, ["prompt", "question"].find((name) => fieldOf(row, name)) ?? "text", filled);
  // A program could copy the value that it is shown, so an only test is shown without it.
  const example = tests.length > 1 ? tests[0] : tests[0]?.replace(/==.*/s, "== ...");
  return {
    question: `${text.trim()}\n\nIt must pass tests such as this one:\n\n\`\`\`python\n${example}\n\`\`\``,
    before: "",
    runs: [],
    calls: tests.length > 0 ? { asserts: [...statements("test_imports"), setup, ...tests] } : undefined,
  };
}

/** Gives a value that is already parsed the form of a parsed Python literal. */
function asLiteral(value: unknown, depth = 0): Literal {
  if (depth > MAX_DEPTH) throw new Error(`"verification_info" is nested over ${MAX_DEPTH} levels deep`);
  const refuse = (): never => {
    throw new Error(`${ROUNDED}; store "verification_info" as text`);
  };
  if (isRounded(value)) refuse();
  const inner = (item: unknown): Literal => asLiteral(item, depth + 1);
  return {
    ...(typeof value === "string" && { text: value }),
    ...(Array.isArray(value) && { items: value.map(inner) }),
    ...(isObject(value) && { fields: new Map(Object.entries(value).map(([key, item]) => [key, inner(item)])) }),
    get source() {
      const json = JSON.stringify(value) ?? "null";
      // A file's reader has made text of any large integer, so such a text may have been either.
      return json.match(/(?<=")-?\d+(?=")/g)?.some((digits) => isRounded(Number(digits))) ? refuse() : json;
    },
  };
}

function primeIntellect(row: JsonObject): CodeRow {
  const stored = fieldOf(row, "verification_info");
  const syntax = typeof stored === "string" && !/^\s*\{\s*"/.test(stored) ? "python" : "json";
  // JSON.parse checks the text, but its numbers are not used: it rounds large ones, and makes 2.0 into 2.
  if (syntax === "json") parsed(row, "verification_info");
  const info =
    typeof stored === "string"
      ? blame('"verification_info"', () => parsePythonLiteral(stored, syntax))
      : asLiteral(stored);
  const language = info.fields?.get("language")?.text ?? "python";
  if (language !== "python") throw new Error(`the tests are for ${language}, and only Python programs are run`);
  const result: CodeRow = { question: required(row, "prompt", filled), before: "", runs: [] };
  const textOf = (part: Literal): string => part.text ?? part.items?.map(textOf).join("\n") ?? part.source;
  for (const { fields } of info.fields?.get("test_cases")?.items ?? []) {
    const [input, output, name] = ["input", "output", "fn_name"].map((key) => fields?.get(key));
    if (!input || !output) throw new Error('a test case in "verification_info" has no input or no output');
    if (fields?.get("type")?.text !== "function_call") {
      result.runs.push({ input: textOf(input), output: textOf(output) });
      continue;
    }
    if (!name?.text || !input.items) throw new Error("a function_call test needs a fn_name and a list of arguments");
    result.calls ??= { name: name.text, cases: [] };
    result.calls.cases?.push({ syntax, input: input.source, output: output.source, mayWrap: true });
  }
  return result;
}

/** Unpacks LiveBench's base64 of zlib of a pickled string. Any other pickle is refused, and none is run. */
function unpackString(packed: string): string {
  const pickle = inflateSync(Buffer.from(packed, "base64"), { maxOutputLength: MAX_UNPACKED_BYTES });
  const [PROTOCOL, FRAME, SHORT_STRING, STRING] = [0x80, 0x95, 0x8c, 0x58];
  let at = pickle[0] === PROTOCOL ? 2 : 0;
  if (pickle[at] === FRAME) at += 9;
  if (pickle[at] !== SHORT_STRING && pickle[at] !== STRING)
    throw new Error("the pickle holds something other than a string");
  const width = pickle[at] === STRING ? 4 : 1;
  const start = at + 1 + width;
  const end = start > pickle.length ? start : start + pickle.readUIntLE(at + 1, width);
  if (end >= pickle.length) throw new Error("the pickle is cut short");
  // The string may be memoised, by MEMOIZE or BINPUT, and then comes STOP.
  if (!/^(\x94|q.)?\.$/s.test(pickle.toString("latin1", end, end + 4)))
    throw new Error("the pickle holds something other than a string");
  return pickle.toString("utf8", start, end);
}

/** LiveBench writes one argument a line. */
function argumentList(input: string): string {
  const each = input.trim().split("\n", MAX_ARGUMENTS + 1);
  if (each.length > MAX_ARGUMENTS) throw new Error(`a test has over ${MAX_ARGUMENTS} arguments`);
  return `[${each}]`;
}

const liveBenchTests = testsOf(
  z.object({ input: z.string(), output: z.string(), testtype: z.enum(["stdin", "functional"]) }),
);

function liveBench(row: JsonObject): CodeRow {
  const tests = ["public_test_cases", "private_test_cases"].flatMap((name) => {
    const stored = fieldOf(row, name) || [];
    const isPacked = typeof stored === "string" && !stored.trimStart().startsWith("[");
    const unpacked = isPacked ? blame(`"${name}"`, () => unpackString(stored)) : stored;
    return validate(liveBenchTests, parsed({ [name]: unpacked }, name), `"${name}"`);
  });
  const cases = tests
    .filter((test) => test.testtype === "functional")
    .map(({ input, output }): Call => ({ syntax: "json", input: argumentList(input), output, mayWrap: false }));
  const metadata = (): JsonObject => {
    const original = parsed(row, "original_json") as JsonObject | undefined;
    return { metadata: parsed(original ?? {}, "metadata") };
  };
  const partial = fieldOf(row, "task") === "coding_completion" ? fieldOf(row, "partial_solution") : undefined;
  return {
    question: required(row, "turns.0", filled),
    before: typeof partial === "string" && partial !== "" ? `${partial}\n` : "",
    runs: tests.filter((test) => test.testtype === "stdin"),
    calls: cases.length > 0 ? { name: required(metadata(), "metadata.func_name", filled), cases } : undefined,
    rules: "livebench",
  };
}

/** The reader of each kind of row, by a field that only that kind has. */
const READERS = Object.entries({
  entry_point: humanEval,
  verification_info: primeIntellect,
  public_test_cases: liveBench,
  tests: own,
  test_list: mbpp,
});

export function parseCodeRow(value: unknown): CodeRow {
  const row = value as JsonObject;
  const read = READERS.find(([field]) => valueAt(row, field) !== undefined)?.[1] ?? own;
  const result = read(row);
  if (result.runs.length === 0 && !result.calls) throw new Error("the row has no tests, so any program would pass");
  const solution = ["canonical_solution", "gold_standard_solution", "solution", "code"].map((name) =>
    fieldOf(row, name),
  );
  return { ...result, solution: solution.find((text) => typeof text === "string") };
}
