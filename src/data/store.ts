import { createHash, randomUUID } from "node:crypto";
import { closeSync, openSync, readSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { blame, must } from "../util/errors.js";
import type { Features } from "./formats/features.js";
import { MAX_ROW_BYTES, type SourceRow, tooLarge } from "./row.js";

const HELD_BYTES = 2 ** 22;

/** Stores rows by number. All but the newest few megabytes lie in a temporary file, so a large data set takes little memory. */
export class RowStore implements Disposable {
  private readonly starts = [0];
  private readonly hash = createHash("sha256");
  /** The records after the first `written` bytes. Each is the place, the row as JSON and any original, with NULs between. */
  private held = Buffer.allocUnsafeSlow(HELD_BYTES);
  private written = 0;
  private file?: number;
  /** Stretches of rows that share a folder, a task and column types, each with the number of its first row. */
  private readonly stretches: { from: number; folder?: string; task?: string; features?: Features }[] = [];

  get count(): number {
    return this.starts.length - 1;
  }

  /** SHA-256 of the rows' content, whatever file they came from. */
  get digest(): string {
    return this.hash.copy().digest("hex");
  }

  add({ data, place, folder, task, original }: SourceRow): void {
    const [last, features] = [this.stretches.at(-1), original?.features];
    if (folder !== last?.folder || task !== last?.task || features !== last?.features) {
      this.stretches.push({ from: this.count, folder, task, features });
    }
    const text = blame(place, () => JSON.stringify(data));
    if (text.length > MAX_ROW_BYTES) throw tooLarge(place);
    const start = must(this.starts.at(-1));
    const tail = original ? `\0${original.json}` : "";
    const most = 3 * (place.length + 1 + text.length + tail.length);
    if (start - this.written + most > this.held.length) this.spill(start);
    if (most > this.held.length) this.held = Buffer.allocUnsafeSlow(most);
    const from = start - this.written + this.held.write(`${place}\0`, start - this.written);
    const to = from + this.held.write(text, from);
    this.hash.update(this.held.subarray(from, to));
    this.starts.push(this.written + to + (tail ? this.held.write(tail, to) : 0));
  }

  /** Takes back the row that was just added. The digest differs from what it would be had the row stayed. */
  dropLast(): void {
    this.starts.pop();
    this.digestAlso(" dropped");
  }

  /** Makes the digest depend on something that the last row names. */
  digestAlso(text: string): void {
    this.hash.update(text);
  }

  get(index: number): SourceRow {
    const start = must(this.starts[index]);
    const record = Buffer.allocUnsafe(must(this.starts[index + 1]) - start);
    if (start >= this.written) this.held.copy(record, 0, start - this.written);
    else readSync(must(this.file), record, 0, record.length, start);
    const [place = "", text = "", json] = record.toString().split("\0");
    const { folder, task, features } = this.stretchAt(index) ?? {};
    return { folder, task, place, data: JSON.parse(text), original: json && features ? { json, features } : undefined };
  }

  /** Finds a row's stretch by bisection, since the task can change with every row of a mix. */
  private stretchAt(index: number): (typeof this.stretches)[number] | undefined {
    let [low, high] = [0, this.stretches.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (must(this.stretches[middle]).from <= index) low = middle + 1;
      else high = middle;
    }
    return this.stretches[low - 1];
  }

  private spill(end: number): void {
    blame(`Cannot keep the rows in ${tmpdir()}; TMPDIR can name another folder`, () => {
      if (this.file === undefined) {
        // The file is unlinked at once, so the system frees it when the process ends, however that happens.
        const path = join(tmpdir(), `grpo-ma-${randomUUID()}`);
        this.file = openSync(path, "wx+", 0o600);
        rmSync(path);
      }
      writeFileSync(this.file, this.held.subarray(0, end - this.written));
    });
    this.written = end;
  }

  [Symbol.dispose](): void {
    if (this.file !== undefined) closeSync(this.file);
    this.file = undefined;
  }
}
