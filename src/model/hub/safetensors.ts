/** The safetensors format: a little-endian 8-byte length, a JSON header of that length, then the tensors' bytes. */
import { closeSync, fstatSync, fsyncSync, openSync, readSync, statSync, writeFileSync } from "node:fs";
import { z } from "zod";
import type { DType } from "../../engine/tensor/bridge.js";
import { noGrad, scope } from "../../engine/tensor/scope.js";
import { fromBytes, op, type Tensor } from "../../engine/tensor/tensor.js";
import { blame, UserError } from "../../util/errors.js";
import { jsonObject, validate } from "../../util/files.js";
import type { Packed, Packing } from "../nn/quantized.js";

const TYPES = {
  F64: { dtype: "float64", bytes: 8 },
  F32: { dtype: "float32", bytes: 4 },
  F16: { dtype: "float16", bytes: 2 },
  BF16: { dtype: "bfloat16", bytes: 2 },
  // The types of one byte hold the codes of quantised weights.
  U8: { dtype: "uint8", bytes: 1 },
  I8: { dtype: "int8", bytes: 1 },
  F8_E4M3: { dtype: "float8_e4m3fn", bytes: 1 },
} as const;
const TYPE_NAMES = Object.keys(TYPES) as (keyof typeof TYPES)[];
/** This leaves room for 100,000 tensors. The format allows 100 MB, but that much JSON can exhaust the heap. */
const MAX_HEADER_BYTES = 16e6;
/** Tensors pass through JavaScript in pieces of this many numbers, since its buffers are freed late. */
const PIECE = 2 ** 21;
const COMPARED_PIECE = 2 ** 18;

const offset = z.int().min(0);
const headerEntry = z.object({
  dtype: z.enum(TYPE_NAMES, `only ${TYPE_NAMES.join(", ")} weights are supported`),
  shape: z.array(z.unknown()).max(8, { abort: true }).pipe(z.array(offset)),
  data_offsets: z.tuple([offset, offset]),
});

export interface StoredTensor {
  path: string;
  dtype: DType;
  shape: number[];
  start: number;
  itemBytes: number;
  /** Present if the tensor is stored as codes. It returns `count` values in fp32, from number `at` on. */
  decode?(at: number, count: number): Tensor;
  /** Present if those codes can be computed with as they are. */
  packed?: { packing: Packing; read(): Packed };
  /** The name of the stack of experts that this matrix is a part of, if it is stored in one. */
  stack?: string;
  /** Set if the matrix is stored transposed: its rows are columns of a matrix of `width` columns, which is at `start`. */
  transposed?: { width: number; firstColumn: number };
}

function withFile<T>(path: string, mode: "r" | "w", work: (file: number) => T): T {
  const file = blame(`Cannot open ${path}`, () => openSync(path, mode));
  try {
    return work(file);
  } finally {
    closeSync(file);
  }
}

export const countOf = (shape: readonly number[]): number => shape.reduce((product, size) => product * size, 1);

/** Lists a file's tensors, having checked that they tile its data exactly. Needs no engine. */
export function listTensors(path: string): Map<string, StoredTensor> {
  const damaged = (why: string): UserError => new UserError(`${path} is damaged: ${why}. Download or save it again.`);
  // Opening a pipe would wait for ever.
  if (!blame(`Cannot open ${path}`, () => statSync(path)).isFile()) throw damaged("it is not a file");
  return withFile(path, "r", (file) => {
    const read = (start: number, length: number): Buffer => {
      const bytes = Buffer.alloc(length);
      readSync(file, bytes, 0, length, start);
      return bytes;
    };
    const size = fstatSync(file).size;
    const start = 8 + Number(read(0, 8).readBigUInt64LE());
    if (start > size) throw damaged("it has no whole safetensors header");
    if (start > MAX_HEADER_BYTES) throw damaged(`its header is over ${MAX_HEADER_BYTES / 1e6} MB long`);
    const parsed: unknown = blame(`${path} is damaged`, () => JSON.parse(read(8, start - 8).toString()));
    const header = validate(jsonObject, parsed, `${path} is damaged`);
    if (Object.keys(header).some((name) => name.length > 1000)) throw damaged("a name is over 1,000 characters long");
    const entries = Object.entries(header)
      .filter(([name]) => name !== "__metadata__")
      .map(([name, entry]) => ({ name, ...validate(headerEntry, entry, `${path}, ${name}`) }))
      .sort((a, b) => a.data_offsets[0] - b.data_offsets[0] || a.data_offsets[1] - b.data_offsets[1]);
    const tensors = new Map<string, StoredTensor>();
    let end = 0;
    for (const {
      name,
      dtype: type,
      shape,
      data_offsets: [from, to],
    } of entries) {
      const { dtype, bytes } = TYPES[type];
      if (from !== end || to - from !== countOf(shape) * bytes) throw damaged(`the offsets of ${name} are wrong`);
      tensors.set(name, { path, dtype, shape, start: start + from, itemBytes: bytes });
      end = to;
    }
    if (start + end !== size) throw damaged(`it has ${size} bytes where its header gives ${start + end}`);
    return tensors;
  });
}

const buffer = Buffer.allocUnsafeSlow(8 * PIECE);

const holdsBareCodes = ({ itemBytes, decode }: StoredTensor): boolean => itemBytes === 1 && !decode;

function storedPiece({ path, start, itemBytes, dtype }: StoredTensor, at: number, count: number): Tensor {
  const bytes = buffer.subarray(0, count * itemBytes);
  const read = withFile(path, "r", (file) => readSync(file, bytes, 0, bytes.length, start + at * itemBytes));
  if (read !== bytes.length) throw new UserError(`${path} changed while it was being read.`);
  return fromBytes(bytes, [count], dtype);
}

/** Reads `count` values, at most about `PIECE`, from number `at` on. A value that is not finite counts as damage. */
export function readPiece(name: string, stored: StoredTensor, at: number, count: number): Tensor {
  return noGrad(() => {
    const { transposed, ...plain } = stored;
    if (transposed) {
      const [rows = 0, columns = 0] = stored.shape;
      const whole = readTensor(name, { ...plain, shape: [columns, transposed.width] }, stored.dtype, "cpu");
      return whole.narrow(1, transposed.firstColumn, rows).permute(1, 0).reshape(-1).narrow(0, at, count);
    }
    const piece = stored.decode?.(at, count) ?? storedPiece(stored, at, count);
    // A scalar is a bound for clipping, and may be infinite.
    if (
      stored.shape.length === 0 ||
      holdsBareCodes(stored) ||
      Number.isFinite(piece.sum().item()) ||
      op("all", op("isfinite", piece)).item() === 1
    )
      return piece;
    throw new UserError(`${stored.path} is damaged: ${name} holds values that are not finite.`);
  });
}

/** Fills `target`, converting to its type and device. */
export function readInto(target: Tensor, name: string, stored: StoredTensor): Tensor {
  for (let at = 0; at < target.count; at += PIECE) {
    const count = Math.min(PIECE, target.count - at);
    noGrad(() => void op("copy_", op("view", target, [-1]).narrow(0, at, count), readPiece(name, stored, at, count)));
  }
  return target;
}

export function readTensor(name: string, stored: StoredTensor, dtype: DType, device: string): Tensor {
  return readInto(op("empty.memory_format", stored.shape, dtype, null, device), name, stored);
}

/** Checks that the stored tensors are exactly the expected ones. `place` names their source in errors. */
export function checkTensors(
  stored: ReadonlyMap<string, StoredTensor>,
  expected: ReadonlyMap<string, readonly number[]>,
  place: string,
): void {
  for (const [name, entry] of stored) {
    if (holdsBareCodes(entry))
      throw new UserError(
        `${entry.path}: ${name} holds codes of ${entry.dtype}, in no quantised format that is supported.`,
      );
  }
  for (const [name, { path, shape }] of stored) {
    const wanted = expected.get(name);
    if (!wanted) throw new UserError(`${path}: the weight ${name} matches nothing in the model.`);
    if (String(wanted) !== String(shape)) {
      throw new UserError(`${path}: ${name} has the shape [${shape}], but the model needs [${wanted}].`);
    }
  }
  const missing = [...expected.keys()].find((name) => !stored.has(name));
  if (missing) throw new UserError(`${place}: the weight ${missing} is missing.`);
}

/** A tensor that is made only when its turn comes to be written, so that one at a time is in memory. */
export interface DeferredTensor {
  shape: readonly number[];
  make(): Tensor;
}

export function writeTensors(
  path: string,
  tensors: ReadonlyMap<string, Tensor | DeferredTensor>,
  dtype: "float32" | "bfloat16" = "float32",
): void {
  const type = dtype === "float32" ? "F32" : "BF16";
  const header: Record<string, unknown> = { __metadata__: { format: "pt" } };
  let end = 0;
  for (const [name, { shape }] of tensors) {
    const bytes = countOf(shape) * TYPES[type].bytes;
    header[name] = { dtype: type, shape, data_offsets: [end, end + bytes] };
    end += bytes;
  }
  const json = JSON.stringify(header);
  const text = Buffer.from(json + " ".repeat(7 - ((Buffer.byteLength(json) + 7) % 8)));
  withFile(path, "w", (file) => {
    writeFileSync(file, new BigUint64Array([BigInt(text.length)]));
    writeFileSync(file, text);
    for (const tensor of tensors.values()) {
      noGrad(() => {
        const flat = ("make" in tensor ? tensor.make() : tensor).reshape(-1);
        for (let at = 0; at < flat.count; at += PIECE) {
          const piece = (): Uint8Array =>
            flat
              .narrow(0, at, Math.min(PIECE, flat.count - at))
              .to(dtype)
              .bytes();
          writeFileSync(file, scope(piece));
        }
      });
    }
    fsyncSync(file);
  });
}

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

export function bytesAt({ path, start, itemBytes }: StoredTensor, at: number, count: number): Uint8Array {
  const bytes = new Uint8Array(count * itemBytes);
  withFile(path, "r", (file) => readSync(file, bytes, 0, bytes.length, start + at * itemBytes));
  return bytes;
}

/**
 * Compares two stored tensors without the engine, which starts only once all files have been checked. Tensors of
 * different types count as the same if they differ by no more than rounding to 16 bits does.
 */
export function sameValues(a: StoredTensor, b: StoredTensor): boolean {
  if (String(a.shape) !== String(b.shape) || a.decode || b.decode) return false;
  const total = countOf(a.shape);
  for (let at = 0; at < total; at += COMPARED_PIECE) {
    const count = Math.min(COMPARED_PIECE, total - at);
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
