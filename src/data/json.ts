import { blame, messageOf, UserError } from "../util/errors.js";
import { cocoRows, isCoco } from "./coco.js";
import { isObject, type SourceRow, sourceRow } from "./row.js";
import { numberedLines, wholeText } from "./text.js";

export async function* readJsonLines(path: string): AsyncGenerator<SourceRow> {
  for await (const [line, number] of numberedLines(path)) {
    const place = `${path}, line ${number}`;
    yield sourceRow(
      blame(`${place}: expected one JSON object on each line`, () => JSON.parse(line)),
      place,
    );
  }
}

/** A list of rows, `{"data": [...]}`, COCO's instances, or the JSON Lines that Hugging Face's `to_json` writes. */
export async function* readJsonFile(path: string): AsyncGenerator<SourceRow> {
  const text = await wholeText(path);
  let parsed: unknown;
  try {
    parsed = JSON.parse(text);
  } catch (error) {
    if (/^\s*\{[^\r\n]*\}[ \t]*[\r\n]/.test(text)) return yield* readJsonLines(path);
    throw new UserError(`${path} is not valid JSON: ${messageOf(error)}`);
  }
  if (isCoco(parsed)) return yield* cocoRows(parsed, path);
  const rows = isObject(parsed) && Array.isArray(parsed.data) ? parsed.data : [parsed].flat();
  for (const [i, row] of rows.entries()) yield sourceRow(row, `${path}, row ${i}`);
}
