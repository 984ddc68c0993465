/**
 * Which rows a run's model has been trained on, in this run and in those that it started from, and which rows the run
 * holds out. A row stands there as 40-bit hashes, so the record holds no text and takes about 6 MB for a million rows.
 */
import { hash } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { writeText } from "../util/files.js";

const FILES = { trained: "trained-rows.bin", validation: "validation-rows.bin" } as const;

const CHECKSUM_BYTES = 8;

const checksumOfBytes = (bytes: Uint8Array): Buffer => hash("sha256", bytes, "buffer").subarray(0, CHECKSUM_BYTES);
const shortened = (key: number): number => Math.floor(key / 256);

/** A set of rows' keys, which are 48-bit hashes. It keeps their first 40 bits, in order. */
export class KeySet {
  private constructor(private readonly sorted: Float64Array) {}

  static of(keys: readonly number[], earlier?: KeySet): KeySet {
    const all = new Float64Array(keys.length + (earlier?.sorted.length ?? 0));
    all.set(keys.map(shortened));
    all.set(earlier?.sorted ?? [], keys.length);
    return new KeySet(all.sort().filter((key, i) => key !== all[i - 1]));
  }

  get isEmpty(): boolean {
    return this.sorted.length === 0;
  }

  union(other: KeySet): KeySet {
    return KeySet.of(
      Array.from(other.sorted, (key) => 256 * key),
      this,
    );
  }

  has(key: number): boolean {
    const wanted = shortened(key);
    let [low, high] = [0, this.sorted.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if ((this.sorted[middle] as number) < wanted) low = middle + 1;
      else high = middle;
    }
    return this.sorted[low] === wanted;
  }

  /** A checksum, and then each key's distance from the one before, as a LEB128 number. */
  toBytes(): Uint8Array {
    const bytes: number[] = [];
    const write = (number: number): void => {
      for (; number >= 128; number = Math.floor(number / 128)) bytes.push(128 + (number % 128));
      bytes.push(number);
    };
    for (const [i, key] of this.sorted.entries()) write(key - (this.sorted[i - 1] ?? 0));
    const body = Uint8Array.from(bytes);
    return Buffer.concat([checksumOfBytes(body), body]);
  }

  /** Undefined for bytes that are damaged. */
  static fromBytes(bytes: Uint8Array): KeySet | undefined {
    const body = bytes.subarray(CHECKSUM_BYTES);
    if (!checksumOfBytes(body).equals(bytes.subarray(0, CHECKSUM_BYTES))) return undefined;
    const numbers: number[] = [];
    let [number, scale] = [0, 1];
    for (const byte of body) {
      number += (byte % 128) * scale;
      scale *= 128;
      if (byte >= 128) continue;
      numbers.push(number);
      [number, scale] = [0, 1];
    }
    let key = 0;
    return new KeySet(Float64Array.from(numbers, (distance) => (key += distance)));
  }
}

export interface RowRecord {
  trained: KeySet;
  /** The rows of --validation-split. */
  validation: KeySet;
  /** False if the model has also been trained on rows that are not known. */
  isComplete: boolean;
}

export const NO_ROWS: RowRecord = { trained: KeySet.of([]), validation: KeySet.of([]), isComplete: true };

/** A student learns what its teacher was trained on. It holds out the teacher's rows, unless it has its own. */
export function withTeacher(own: RowRecord, teacher: RowRecord): RowRecord {
  return {
    trained: own.trained.union(teacher.trained),
    validation: own.validation.isEmpty ? teacher.validation : own.validation,
    isComplete: own.isComplete && teacher.isComplete,
  };
}

export function writeRowRecord(run: string, record: RowRecord): void {
  writeText(join(run, FILES.trained), record.trained.toBytes());
  writeText(join(run, FILES.validation), record.validation.toBytes());
}

/** Undefined if the run's folder lacks either file, or holds a damaged one. */
export function readRowRecord(run: string, isComplete: boolean): RowRecord | undefined {
  const [trained, validation] = Object.values(FILES).map((name) =>
    existsSync(join(run, name)) ? KeySet.fromBytes(readFileSync(join(run, name))) : undefined,
  );
  return trained && validation && { trained, validation, isComplete };
}
