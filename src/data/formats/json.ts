/** JSON and JSON Lines. */
import { createRequire } from "node:module";
import type { Node } from "jsonc-parser";
import { parseExact } from "../../model/chat/exact-json.js";
import { messageOf, must, phraseOf, UserError } from "../../util/errors.js";
import { phrase } from "../../util/phrase.js";
import { isObject, type ReadOptions, type SourceRow, sourceRow } from "../row.js";
import { cocoRows, isCoco } from "./coco.js";
import { type Features, jsonOriginal, membersOf } from "./features.js";
import { numberedLines, wholeText } from "./text.js";

type Options = Pick<ReadOptions, "keepOriginals">;

/** Few runs need this parser, so it is loaded late. */
const parser = (): typeof import("jsonc-parser") => createRequire(import.meta.url)("jsonc-parser");

/** Replaces the bare NaN and Infinity that Python writes with null. */
function strictJson(text: string): string {
  if (!/NaN|Infinity/.test(text)) return text;
  let isQuoted = false;
  return text.replace(/\\.|"|NaN|-?Infinity/g, (token) => {
    if (token === '"') isQuoted = !isQuoted;
    return isQuoted || token.length < 3 ? token : "null";
  });
}

/** An integer that a number would round, such as a long id, becomes text, as it does in Parquet. */
const parseRows = (text: string): unknown => parseExact(text, String);

/** Parses `text` into nodes that know their offsets in it. */
const jsonTree = (text: string): Node => must(parser().parseTree(text));

/** The line of the first fault, which JSON.parse does not give. */
function faultyLine(text: string): number {
  let first: number | undefined;
  const onError = (_: unknown, __: number, ___: number, line: number): never => {
    first = line;
    throw new Error("The first fault is enough.");
  };
  try {
    parser().visit(text, { onError }, { disallowComments: true });
  } catch {
    // The walk ends at the first fault, or where the text is nested too deeply.
  }
  return (first ?? 0) + 1;
}

function* rowsOfDocument(parsed: unknown, text: string, path: string, options: Options): Generator<SourceRow> {
  if (isCoco(parsed)) return yield* cocoRows(parsed, path);
  const wrapped = isObject(parsed) && Array.isArray(parsed.data) ? parsed.data : undefined;
  const root = options.keepOriginals ? jsonTree(text) : undefined;
  const list = root && wrapped ? new Map(membersOf(root)).get("data") : root;
  const nodes = list?.type === "array" ? list.children : [list];
  const features: Features = new Map();
  for (const [i, value] of (wrapped ?? [parsed].flat()).entries()) {
    const [row, node] = [sourceRow(value, `${path}, row ${i}`), nodes?.[i]];
    yield node ? { ...row, original: jsonOriginal(text, node, features) } : row;
  }
}

/** The file as one JSON value, if it is one. */
async function wholeDocument(path: string): Promise<{ parsed: unknown; text: string } | undefined> {
  const text = strictJson(await wholeText(path));
  try {
    return { parsed: parseRows(text), text };
  } catch {
    return undefined;
  }
}

/** Reads one object from each line. A file that holds one JSON document under this extension is read as that. */
export async function* readJsonLines(path: string, options: Options = {}): AsyncGenerator<SourceRow> {
  const features: Features = new Map();
  let isFirst = true;
  for await (const [written, number] of numberedLines(path)) {
    const line = strictJson(written);
    const document = isFirst && (line.startsWith("[") || line === "{") && (await wholeDocument(path));
    if (document) return yield* rowsOfDocument(document.parsed, document.text, path, options);
    isFirst = false;
    const place = `${path}, line ${number}`;
    let parsed: unknown;
    try {
      parsed = parseRows(line);
    } catch (error) {
      throw new UserError(phrase`${place}: expected one JSON object on each line: ${phraseOf(error)}`);
    }
    const row = sourceRow(parsed, place);
    if (options.keepOriginals) row.original = jsonOriginal(line, jsonTree(line), features);
    yield row;
  }
}

/** Reads a list of rows, `{"data": [...]}`, COCO's instances, or the JSON Lines that Hugging Face's `to_json` writes. */
export async function* readJsonFile(path: string, options: Options = {}): AsyncGenerator<SourceRow> {
  const text = strictJson(await wholeText(path));
  let parsed: unknown;
  try {
    parsed = parseRows(text);
  } catch (error) {
    if (/^\s*\{[^\r\n]*\}[ \t]*[\r\n]/.test(text)) return yield* readJsonLines(path, options);
    if (text.trim() === "") return;
    throw new UserError(
      `${path} is not valid JSON, at line ${faultyLine(text)}: ${messageOf(error).replace(/\s+/g, " ")}`,
    );
  }
  yield* rowsOfDocument(parsed, text, path, options);
}
