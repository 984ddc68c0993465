/** A data file's text, gzipped or not. */
import { createReadStream } from "node:fs";
import { pipeline, type Readable } from "node:stream";
import { createGunzip } from "node:zlib";
import { phraseOf, UserError } from "../../util/errors.js";
import { type Line, LineSplitter } from "../../util/lines.js";
import { phrase } from "../../util/phrase.js";
import { MAX_ROW_BYTES, tooLarge } from "../row.js";

const MAX_WHOLE_BYTES = 256e6;

export const isGzipped = (path: string): boolean => /\.gz$/i.test(path);

export function openBytes(path: string): Readable {
  const file = createReadStream(path, { highWaterMark: 2 ** 20 });
  return isGzipped(path) ? pipeline(file, createGunzip({ chunkSize: 2 ** 20 }), () => {}) : file;
}

async function* chunksOf(path: string): AsyncGenerator<Buffer> {
  try {
    yield* openBytes(path);
  } catch (error) {
    throw new UserError(phrase`Cannot read ${path}: ${phraseOf(error)}`);
  }
}

const decoder = new TextDecoder("utf-8", { fatal: true });

function decode(bytes: Buffer, path: string): string {
  try {
    return decoder.decode(bytes);
  } catch {
    throw new UserError(`${path} is not UTF-8 text; save it as UTF-8.`);
  }
}

export async function wholeText(path: string): Promise<string> {
  const chunks: Buffer[] = [];
  let length = 0;
  for await (const chunk of chunksOf(path)) {
    chunks.push(chunk);
    length += chunk.length;
    if (length > MAX_WHOLE_BYTES) {
      throw new UserError(`${path} is over ${MAX_WHOLE_BYTES / 1e6} MB. JSON Lines and Parquet have no such limit.`);
    }
  }
  return decode(Buffer.concat(chunks), path);
}

/** The lines that are not blank, with their numbers. `limit` keeps a file with no line ends out of memory. */
export async function* numberedLines(path: string, limit = MAX_ROW_BYTES): AsyncGenerator<[string, number]> {
  const splitter = new LineSplitter();
  let number = 0;
  function* texts(lines: Iterable<Line>): Generator<[string, number]> {
    for (const { bytes } of lines) {
      number++;
      if (bytes.length > limit) throw tooLarge(`${path}, line ${number}`);
      const text = decode(bytes, path).trim();
      if (text !== "") yield [text, number];
    }
  }
  for await (const chunk of chunksOf(path)) {
    for (const line of texts(splitter.push(chunk))) yield line;
    if (splitter.pendingBytes > limit) throw tooLarge(`${path}, line ${number + 1}`);
  }
  yield* texts(splitter.finish());
}
