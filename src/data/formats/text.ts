/** A data file's text, gzipped or not. */
import { createReadStream } from "node:fs";
import { pipeline, type Readable } from "node:stream";
import { createGunzip } from "node:zlib";
import { phraseOf, UserError } from "../../util/errors.js";
import { phrase } from "../../util/phrase.js";
import { MAX_ROW_BYTES, tooLarge } from "../row.js";

const MAX_WHOLE_BYTES = 256e6;

export const isGzipped = (path: string): boolean => /\.gz$/i.test(path);

export function openBytes(path: string): Readable {
  const file = createReadStream(path, { highWaterMark: 2 ** 20 });
  return isGzipped(path) ? pipeline(file, createGunzip({ chunkSize: 2 ** 20 }), () => {}) : file;
}

async function* pieces(path: string): AsyncGenerator<string> {
  const decoder = new TextDecoder("utf-8", { fatal: true });
  try {
    for await (const bytes of openBytes(path)) yield decoder.decode(bytes, { stream: true });
    yield decoder.decode();
  } catch (error) {
    if (error instanceof TypeError) throw new UserError(`${path} is not UTF-8 text; save it as UTF-8.`);
    throw new UserError(phrase`Cannot read ${path}: ${phraseOf(error)}`);
  }
}

export async function wholeText(path: string): Promise<string> {
  let text = "";
  for await (const piece of pieces(path)) {
    text += piece;
    if (text.length > MAX_WHOLE_BYTES) {
      throw new UserError(`${path} is over ${MAX_WHOLE_BYTES / 1e6} MB. JSON Lines and Parquet have no such limit.`);
    }
  }
  return text;
}

/** The lines that are not blank, with their numbers. `limit` keeps a file with no line ends out of memory. */
export async function* numberedLines(path: string, limit = MAX_ROW_BYTES): AsyncGenerator<[string, number]> {
  let [pending, number, afterReturn] = ["", 1, false];
  for await (const piece of pieces(path)) {
    const parts = (afterReturn ? piece.replace(/^\n/, "") : piece).split(/\r\n|\r|\n/);
    afterReturn = piece.endsWith("\r");
    for (const [i, part] of parts.entries()) {
      pending += part;
      if (pending.length > limit) throw tooLarge(`${path}, line ${number}`);
      if (i === parts.length - 1) break;
      if (pending.trim() !== "") yield [pending.trim(), number];
      [pending, number] = ["", number + 1];
    }
  }
  if (pending.trim() !== "") yield [pending.trim(), number];
}
