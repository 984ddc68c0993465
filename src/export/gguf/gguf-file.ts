/** The GGUF container: typed metadata, a list of tensors, then their bytes, each aligned. */
import { closeSync, fsyncSync, openSync, writeFileSync } from "node:fs";
import { buildGgufHeader, GGMLQuantizationType, type GGUFTypedMetadata, GGUFValueType } from "@huggingface/gguf";
import type { Settings } from "../../config/schema.js";
import { noGrad, scope } from "../../engine/tensor/scope.js";
import { fromBytes, type Tensor } from "../../engine/tensor/tensor.js";
import { must } from "../../util/errors.js";

type Scalar = number | string | boolean;
export interface Value {
  type: GGUFValueType;
  subType?: GGUFValueType;
  value: Scalar | Scalar[];
}
export type Metadata = Record<string, Value | undefined>;

export const u32 = (value: number): Value => ({ type: GGUFValueType.UINT32, value });
export const f32 = (value: number): Value => ({ type: GGUFValueType.FLOAT32, value });
export const text = (value: string): Value => ({ type: GGUFValueType.STRING, value });
export const flag = (value: boolean): Value => ({ type: GGUFValueType.BOOL, value });
export const list = (item: "STRING" | "INT32" | "FLOAT32" | "BOOL", value: Scalar[]): Value => ({
  type: GGUFValueType.ARRAY,
  subType: GGUFValueType[item],
  value,
});

export interface GgufTensor {
  name: string;
  /** The shape in PyTorch's order, which is the reverse of GGUF's. */
  shape: readonly number[];
  /** Whether llama.cpp's kernels need this matrix in fp32, as they need every vector. */
  needsFloat32?: boolean;
  make(): Tensor;
}

type Stored = Settings<"export">["saveDtype"];

const BLOCK = 32;
const ALIGNMENT = 32;
const PIECE = 2 ** 21;
/** `fileType` is llama.cpp's number for a file that is mostly of this type. */
const TYPES = {
  float32: { id: GGMLQuantizationType.F32, fileType: 0, bytes: 4 },
  float16: { id: GGMLQuantizationType.F16, fileType: 1, bytes: 2 },
  bfloat16: { id: GGMLQuantizationType.BF16, fileType: 32, bytes: 2 },
  q8_0: { id: GGMLQuantizationType.Q8_0, fileType: 7, bytes: (2 + BLOCK) / BLOCK },
};

function storedType({ shape, needsFloat32 }: GgufTensor, wanted: Stored): Stored {
  if (needsFloat32 || shape.length === 1) return "float32";
  return wanted === "q8_0" && must(shape.at(-1)) % BLOCK !== 0 ? "float16" : wanted;
}

/**
 * Quantises to Q8_0. A block of 32 values is an fp16 scale, their largest magnitude over 127, and 32 signed bytes.
 * Halves round away from zero.
 */
function q8_0(piece: Tensor): Uint8Array {
  const values = new Float32Array(piece.to("float32").bytes().buffer);
  const scales = new Float32Array(values.length / BLOCK);
  const blocks = new Int8Array(scales.length * (2 + BLOCK));
  for (let block = 0; block < scales.length; block++) {
    const [from, to] = [block * BLOCK, block * (2 + BLOCK) + 2];
    let most = 0;
    for (let i = 0; i < BLOCK; i++) most = Math.max(most, Math.abs(values[from + i] as number));
    scales[block] = most / 127;
    const inverse = most && Math.fround(1 / Math.fround(most / 127));
    for (let i = 0; i < BLOCK; i++) {
      const scaled = Math.fround((values[from + i] as number) * inverse);
      // The array truncates towards zero.
      blocks[to + i] = scaled + 0.5 * Math.sign(scaled);
    }
  }
  const halves = new Uint16Array(fromBytes(scales, [scales.length], "float32").to("float16").bytes().buffer);
  const words = new Uint16Array(blocks.buffer);
  for (const [block, half] of halves.entries()) words[block * (1 + BLOCK / 2)] = half;
  return new Uint8Array(blocks.buffer);
}

const long = (value: number): Uint8Array => new Uint8Array(new BigUint64Array([BigInt(value)]).buffer);
const word = (value: number): Uint8Array => new Uint8Array(new Uint32Array([value]).buffer);
const padding = (bytes: number): number => -bytes & (ALIGNMENT - 1);

export async function writeGguf(
  path: string,
  metadata: Metadata,
  tensors: GgufTensor[],
  wanted: Stored,
): Promise<void> {
  let offset = 0;
  const entries = tensors.map((tensor) => {
    const type = storedType(tensor, wanted);
    const size = tensor.shape.reduce((count, side) => count * side, TYPES[type].bytes);
    const [name, sides] = [Buffer.from(tensor.name), tensor.shape.toReversed().map(long)];
    const listing = [long(name.length), name, word(sides.length), ...sides, word(TYPES[type].id), long(offset)];
    offset += size + padding(size);
    return { tensor, type, size, listing };
  });
  const listing = Buffer.concat(entries.flatMap((entry) => entry.listing));
  const typed = {
    version: u32(3),
    tensor_count: { type: GGUFValueType.UINT64, value: BigInt(tensors.length) },
    "general.file_type": u32(TYPES[wanted].fileType),
    "general.quantization_version": u32(2),
    ...Object.fromEntries(Object.entries(metadata).filter(([, value]) => value)),
  } as unknown as GGUFTypedMetadata;
  const header = await buildGgufHeader(new Blob([listing]), typed, {
    littleEndian: true,
    tensorInfoByteRange: [0, listing.length],
    alignment: ALIGNMENT,
  });
  const file = openSync(path, "w");
  try {
    writeFileSync(file, new Uint8Array(await header.arrayBuffer()));
    for (const { tensor, type, size } of entries) {
      noGrad(() => {
        const flat = tensor.make().reshape(-1);
        for (let at = 0; at < flat.count; at += PIECE) {
          scope(() => {
            const piece = flat.narrow(0, at, Math.min(PIECE, flat.count - at));
            writeFileSync(file, type === "q8_0" ? q8_0(piece) : piece.to(type).bytes());
          });
        }
      });
      writeFileSync(file, new Uint8Array(padding(size)));
    }
    fsyncSync(file);
  } finally {
    closeSync(file);
  }
}
