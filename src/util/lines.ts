/** Reads the lines of a file of any size, with one line in memory at a time. A line ends in LF, CRLF or CR. */
import { closeSync, existsSync, openSync, readSync } from "node:fs";
import { blame } from "./errors.js";

const CHUNK_BYTES = 2 ** 18;
const [LF, CR] = [0x0a, 0x0d];

export interface Line {
  /** The line with its line end. Only the last line of a file can lack one. */
  bytes: Buffer;
  /** The byte offsets of the line's start and of the next line's start. */
  start: number;
  end: number;
}

/** Cuts chunks of bytes into lines. It keeps the start of a line until a later chunk completes it. */
export class LineSplitter {
  /** The length of the line that is not complete yet, by which a caller can refuse a file with no line ends. */
  pendingBytes = 0;
  private pieces: Buffer[] = [];

  constructor(private start = 0) {}

  /** The lines that `chunk` completes. */
  *push(chunk: Buffer): Generator<Line> {
    // A CR at the very end of a chunk may be half of a CRLF, so its line waits for the next chunk.
    if (this.pieces.at(-1)?.at(-1) === CR && chunk[0] !== LF) yield this.take();
    const next = (byte: number, from: number): number => (chunk.indexOf(byte, from) + 1 || Infinity) - 1;
    let [from, lf, cr] = [0, next(LF, 0), next(CR, 0)];
    while (true) {
      const last = cr + 1 < Math.min(lf, chunk.length) ? cr : lf;
      if (last === Infinity) break;
      this.keep(chunk.subarray(from, last + 1));
      yield this.take();
      from = last + 1;
      if (lf < from) lf = next(LF, from);
      if (cr < from) cr = next(CR, from);
    }
    if (from < chunk.length) this.keep(chunk.subarray(from));
  }

  /** The last line, if the chunks stop inside one. */
  *finish(): Generator<Line> {
    if (this.pendingBytes > 0) yield this.take();
  }

  private keep(piece: Buffer): void {
    this.pieces.push(piece);
    this.pendingBytes += piece.length;
  }

  private take(): Line {
    const bytes = (this.pieces.length === 1 && this.pieces[0]) || Buffer.concat(this.pieces);
    const line = { bytes, start: this.start, end: this.start + bytes.length };
    [this.start, this.pieces, this.pendingBytes] = [line.end, [], 0];
    return line;
  }
}

/** A file's lines from the byte `offset` on. A missing file has none. */
export function* linesFrom(path: string, offset = 0): Generator<Line, undefined> {
  if (!existsSync(path)) return;
  const file = blame(`Cannot read ${path}`, () => openSync(path, "r"));
  const splitter = new LineSplitter(offset);
  try {
    for (let position = offset; ; ) {
      const buffer = Buffer.allocUnsafe(CHUNK_BYTES);
      const length = readSync(file, buffer, 0, CHUNK_BYTES, position);
      if (length === 0) break;
      position += length;
      yield* splitter.push(buffer.subarray(0, length));
    }
    yield* splitter.finish();
  } finally {
    closeSync(file);
  }
}
