import { messageOf, phraseOf, UserError } from "../../util/errors.js";
import { phrase } from "../../util/phrase.js";
import { isObject, type ReadOptions, type SourceRow, sourceRow } from "../row.js";
import { cocoRows, isCoco } from "./coco.js";
import { type Features, jsonOriginal, membersOf } from "./features.js";
import { faultyLine, jsonTree, strictJson } from "./json-text.js";
import { numberedLines, wholeText } from "./text.js";

type Options = Pick<ReadOptions, "keepOriginals">;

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
    return { parsed: JSON.parse(text), text };
  } catch {
    return undefined;
  }
}

/** One object a line. A file that holds one JSON document under this extension is read as that. */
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
      parsed = JSON.parse(line);
    } catch (error) {
      throw new UserError(phrase`${place}: expected one JSON object on each line: ${phraseOf(error)}`);
    }
    const row = sourceRow(parsed, place);
    if (options.keepOriginals) row.original = jsonOriginal(line, jsonTree(line), features);
    yield row;
  }
}

/** A list of rows, `{"data": [...]}`, COCO's instances, or the JSON Lines that Hugging Face's `to_json` writes. */
export async function* readJsonFile(path: string, options: Options = {}): AsyncGenerator<SourceRow> {
  const text = strictJson(await wholeText(path));
  let parsed: unknown;
  try {
    parsed = JSON.parse(text);
  } catch (error) {
    if (/^\s*\{[^\r\n]*\}[ \t]*[\r\n]/.test(text)) return yield* readJsonLines(path, options);
    if (text.trim() === "") return;
    throw new UserError(
      phrase`${path} is not valid JSON, at line ${faultyLine(text)}: ${messageOf(error).replace(/\s+/g, " ")}`,
    );
  }
  yield* rowsOfDocument(parsed, text, path, options);
}
