import { statSync } from "node:fs";
import { blame, UserError } from "../base/errors.js";
import { type JsonObject, jsonObject, readText, validate } from "../base/files.js";

/** The file is read whole, and V8's strings end at about 536 million characters. */
const MAX_FILE_BYTES = 500e6;

export interface SourceRow {
  data: JsonObject;
  /** Where the row is, for messages: the file and line. */
  place: string;
}

/** Reads JSON Lines: one object a line. Blank lines are not rows. */
export function readRows(path: string): SourceRow[] {
  if (blame(`Cannot read ${path}`, () => statSync(path)).size > MAX_FILE_BYTES) {
    throw new UserError(`${path} is over the limit of ${MAX_FILE_BYTES / 1e6} MB.`);
  }
  const rows = readText(path)
    .split(/\r\n|\r|\n/)
    .flatMap((line, i) => {
      const [text, place] = [line.trim(), `${path}, line ${i + 1}`];
      if (text === "") return [];
      const value: unknown = blame(`${place}: expected one JSON object on each line`, () => JSON.parse(text));
      return [{ data: validate(jsonObject, value, place), place }];
    });
  if (rows.length === 0) throw new UserError(`${path} has no rows.`);
  return rows;
}
