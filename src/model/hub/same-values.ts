/** Compares stored tensors without the engine, which starts only once all files have been checked. */
import { closeSync, openSync, readSync } from "node:fs";
import type { StoredTensor } from "./safetensors.js";

const PIECE = 2 ** 18;

function halfValue(bits: number): number {
  const [exponent, fraction] = [(bits >> 10) & 31, bits & 1023];
  return (bits >> 15 ? -1 : 1) * (exponent ? (1024 + fraction) * 2 ** (exponent - 25) : fraction * 2 ** -24);
}

function valuesIn({ buffer }: Uint8Array, { dtype }: StoredTensor): Float32Array | Float64Array {
  if (dtype === "float64") return new Float64Array(buffer);
  if (dtype === "float32") return new Float32Array(buffer);
  const halves = new Uint16Array(buffer);
  if (dtype === "float16") return new Float32Array(halves).map(halfValue);
  return new Float32Array(new Uint32Array(halves).map((bits) => bits << 16).buffer);
}

function bytesAt({ path, start, itemBytes }: StoredTensor, at: number, count: number): Uint8Array {
  const [file, bytes] = [openSync(path, "r"), new Uint8Array(count * itemBytes)];
  try {
    readSync(file, bytes, 0, bytes.length, start + at * itemBytes);
    return bytes;
  } finally {
    closeSync(file);
  }
}

/** Tensors of two types are the same if they differ by no more than rounding to 16 bits does. */
export function sameValues(a: StoredTensor, b: StoredTensor): boolean {
  if (String(a.shape) !== String(b.shape)) return false;
  const total = a.shape.reduce((product, size) => product * size, 1);
  for (let at = 0; at < total; at += PIECE) {
    const count = Math.min(PIECE, total - at);
    const [ours, theirs] = [bytesAt(a, at, count), bytesAt(b, at, count)];
    if (a.dtype === b.dtype) {
      if (Buffer.compare(ours, theirs) !== 0) return false;
      continue;
    }
    const others = valuesIn(theirs, b);
    const isNear = (value: number, i: number): boolean =>
      Math.abs(value - (others[i] as number)) <= Math.abs(value) / 256 + 1e-7;
    if (!valuesIn(ours, a).every(isNear)) return false;
  }
  return true;
}
