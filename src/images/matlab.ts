/** Numeric matrices in MATLAB's level 5 files, which `save` writes with -v6 and, compressed, with -v7. */
import { inflateSync } from "node:zlib";
import type { Size } from "./picture.js";

/** The limit on the size of a file, and on all that it unpacks to. */
export const MAX_MATLAB_BYTES = 128e6;
const MAX_VARIABLES = 1000;
const [HEADER_BYTES, MATRIX, COMPRESSED, COMPLEX_FLAG] = [128, 14, 15, 0x800];

type Reader = (view: DataView, at: number, isLittle: boolean) => number;
/** The size and the reader of each numeric element type. MATLAB stores a matrix in the smallest type that holds its values, whatever its class. */
const NUMBERS = new Map<number, [bytes: number, Reader]>([
  [1, [1, (view, at) => view.getInt8(at)]],
  [2, [1, (view, at) => view.getUint8(at)]],
  [3, [2, (view, at, isLittle) => view.getInt16(at, isLittle)]],
  [4, [2, (view, at, isLittle) => view.getUint16(at, isLittle)]],
  [5, [4, (view, at, isLittle) => view.getInt32(at, isLittle)]],
  [6, [4, (view, at, isLittle) => view.getUint32(at, isLittle)]],
  [7, [4, (view, at, isLittle) => view.getFloat32(at, isLittle)]],
  [9, [8, (view, at, isLittle) => view.getFloat64(at, isLittle)]],
  [12, [8, (view, at, isLittle) => Number(view.getBigInt64(at, isLittle))]],
  [13, [8, (view, at, isLittle) => Number(view.getBigUint64(at, isLittle))]],
]);

export interface Matrix extends Size {
  at(x: number, y: number): number;
}

interface Element {
  type: number;
  body: Buffer;
}

const viewOf = (bytes: Buffer): DataView => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
const damaged = (): Error => new Error("it is damaged or cut short");
const tooLarge = (): Error => new Error(`it holds over ${MAX_MATLAB_BYTES / 1e6} MB`);

/** An element is a type, a length and a body padded to 8 bytes. A small one has all three in 8 bytes. */
function* elements(bytes: Buffer, isLittle: boolean): Generator<Element, undefined> {
  const view = viewOf(bytes);
  for (let at = 0; at < bytes.length; ) {
    if (at + 8 > bytes.length) throw damaged();
    const tag = view.getUint32(at, isLittle);
    const [type, isSmall] = [tag & 0xffff, tag > 0xffff];
    const [start, length] = isSmall ? [at + 4, tag >>> 16] : [at + 8, view.getUint32(at + 4, isLittle)];
    if (start + length > (isSmall ? at + 8 : bytes.length)) throw damaged();
    yield { type, body: bytes.subarray(start, start + length) };
    at = isSmall ? at + 8 : start + (type === COMPRESSED ? length : 8 * Math.ceil(length / 8));
  }
}

/** Returns undefined for a variable that is not a real matrix of two dimensions. */
function matrixOf(bytes: Buffer, isLittle: boolean): [name: string, Matrix] | undefined {
  const [flags, shape, name, values] = elements(bytes, isLittle);
  if (flags?.body.length !== 8) throw damaged();
  const bits = viewOf(flags.body).getUint32(0, isLittle);
  // Classes 6 to 15 are double, single and the integers.
  if ((bits & 0xff) < 6 || (bits & 0xff) > 15 || bits & COMPLEX_FLAG) return undefined;
  const number = values && NUMBERS.get(values.type);
  if (!shape || !name || !number) throw damaged();
  if (shape.body.length !== 8) return undefined;
  const [sides, view, [size, read]] = [viewOf(shape.body), viewOf(values.body), number];
  const [height, width] = [sides.getUint32(0, isLittle), sides.getUint32(4, isLittle)];
  if (width * height * size !== values.body.length) throw damaged();
  const at = (x: number, y: number): number => read(view, size * (x * height + y), isLittle);
  return [name.body.toString("latin1", 0, 63), { width, height, at }];
}

function inflate(bytes: Buffer, most: number): Buffer {
  try {
    return inflateSync(bytes, { maxOutputLength: Math.max(1, most) });
  } catch (error) {
    throw error instanceof RangeError ? tooLarge() : damaged();
  }
}

/** The file's matrices, by name. */
export function readMatrices(file: Buffer): Map<string, Matrix> {
  const order = file.toString("latin1", HEADER_BYTES - 2, HEADER_BYTES);
  const isLittle = order === "IM";
  if ((!isLittle && order !== "MI") || viewOf(file).getUint16(HEADER_BYTES - 4, isLittle) !== 0x100) {
    throw new Error("it is no MATLAB file of level 5; save it with -v7, not with -v7.3 or -v4");
  }
  const matrices = new Map<string, Matrix>();
  let [count, room] = [0, MAX_MATLAB_BYTES];
  for (const stored of elements(file.subarray(HEADER_BYTES), isLittle)) {
    if (++count > MAX_VARIABLES) throw new Error(`it holds over ${MAX_VARIABLES} variables`);
    const unpacked = stored.type === COMPRESSED ? inflate(stored.body, room) : undefined;
    room -= (unpacked ?? stored.body).length;
    const [element] = unpacked ? elements(unpacked, isLittle) : [stored];
    if (element?.type !== MATRIX) throw damaged();
    const found = matrixOf(element.body, isLittle);
    // MATLAB keeps the state of function handles and objects in a matrix with no name.
    if (found?.[0]) matrices.set(...found);
  }
  return matrices;
}
