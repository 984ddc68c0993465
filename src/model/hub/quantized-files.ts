/**
 * Published checkpoints whose matrices are quantised. A matrix is stored as codes, with other tensors beside it that say
 * what the codes stand for. Here they become one entry, with the matrix's own name and shape.
 */
import { z } from "zod";
import type { DType } from "../../engine/tensor/bridge.js";
import { op, type Tensor, tensor, zeros } from "../../engine/tensor/tensor.js";
import { blame, must, UserError } from "../../util/errors.js";
import { type JsonObject, validate } from "../../util/files.js";
import { range } from "../../util/numbers.js";
import { blocksOf, dequantize, type Packed, type Packing } from "../nn/quantized.js";
import { bytesAt, countOf, readInto, readPiece, readTensor, type StoredTensor } from "./safetensors.js";

/** How a checkpoint is quantised. In FP8, a tile of `tile` rows and columns may share a scale. */
export type StoredQuantization = { method: "bitsandbytes"; bits: 4 | 8 } | { method: "fp8"; tile: [number, number] };

const size = z.int().positive();
const tile = z.tuple([size, size]).nullish();
const quantizationConfig = z.object({
  quant_method: z.string().nullish(),
  load_in_4bit: z.boolean().nullish(),
  load_in_8bit: z.boolean().nullish(),
  weight_block_size: tile,
  format: z.unknown().optional(),
  config_groups: z.record(z.string(), z.object({ weights: z.object({ block_structure: tile }).nullish() })).nullish(),
});

/** Reads a config's `quantization_config`. `place` names the config in errors. */
export function quantizationIn(config: JsonObject, place: string): StoredQuantization | undefined {
  const stated = config.quantization_config ?? (config.text_config as JsonObject | null)?.quantization_config;
  if (stated == null) return undefined;
  const own = validate(quantizationConfig, stated, `${place}, quantization_config`);
  const method = own.quant_method ?? "bitsandbytes";
  if (method === "bitsandbytes" && (own.load_in_4bit || own.load_in_8bit))
    return { method, bits: own.load_in_4bit ? 4 : 8 };
  if (["fp8", "fbgemm_fp8"].includes(method) || (method === "compressed-tensors" && own.format === "float-quantized")) {
    const ofGroup = Object.values(own.config_groups ?? {})[0]?.weights?.block_structure;
    return { method: "fp8", tile: own.weight_block_size ?? ofGroup ?? [128, 128] };
  }
  throw new UserError(
    `${place}: its quantization_config is for ${own.quant_method ?? "an unknown method"}, and only bitsandbytes and FP8 ` +
      "checkpoints are read. Use the unquantised model that it was made from, which can be loaded in 4 or 8 bits.",
  );
}

/** One matrix's codes, and the tensors of its module. */
class StoredModule {
  readonly used: string[] = [];

  constructor(
    private readonly listed: ReadonlyMap<string, StoredTensor>,
    readonly name: string,
    readonly codes: StoredTensor,
  ) {}

  damaged(why: string): UserError {
    return new UserError(`${this.codes.path}: the quantised weight ${this.name} cannot be read, as ${why}.`);
  }

  /** Returns the first of these tensors that the module has, and counts all of them as accounted for. */
  take(...keys: string[]): StoredTensor | undefined {
    const names = keys.map((key) => this.name.replace(/weight$/, key));
    this.used.push(...names);
    return names.map((name) => this.listed.get(name)).find(Boolean);
  }

  /** Returns a reader of a tensor that must hold `count` numbers. They are floats, unless `dtype` names a type of codes. */
  vector(key: string, count: number, dtype?: DType): () => Tensor {
    const stored = this.take(key);
    if (!stored) throw this.damaged(`its ${key} is missing`);
    if (countOf(stored.shape) !== count || (dtype ? stored.dtype !== dtype : stored.itemBytes === 1))
      throw this.damaged(`its ${key} is not ${count} values of ${dtype ?? "a float type"}`);
    return () => readTensor(this.name, { ...stored, shape: [count] }, dtype ? "int64" : "float32", "cpu");
  }
}

/** An entry whose blocks are used as they are stored. `readScales` gives all of `Packed` but the codes. */
function packedEntry(
  { name, codes: stored }: StoredModule,
  shape: number[],
  packing: Packing,
  readScales: () => Omit<Packed, "codes">,
): StoredTensor {
  const { blocks, size, bytes } = blocksOf(shape, packing);
  // 4-bit codes may be stored under a wider type, so that FSDP can shard them.
  const raw = { ...stored, dtype: packing.bits === 4 ? "uint8" : "int8", itemBytes: 1 } as const;
  const storedBytes = Math.ceil((countOf(shape) * packing.bits) / 8);
  function readBlocks(first: number, count: number): Packed {
    const codes = zeros([count, bytes], raw.dtype, "cpu");
    const filled = codes.reshape(-1).narrow(0, 0, Math.min(count * bytes, storedBytes - first * bytes));
    readInto(filled, name, { ...raw, start: raw.start + first * bytes });
    const { scales, levels } = readScales();
    return { codes, scales: scales.narrow(0, first, count), levels };
  }
  function decode(at: number, count: number): Tensor {
    const [first, end] = [Math.floor(at / size), Math.ceil((at + count) / size)];
    const values = dequantize(readBlocks(first, end - first), [end - first, size]);
    return values.reshape(-1).narrow(0, at - first * size, count);
  }
  return { ...stored, dtype: "float32", shape, decode, packed: { packing, read: () => readBlocks(0, blocks) } };
}

const quantState = z.object({
  blocksize: z.literal([32, 64, 128, 256, 512, 1024, 2048, 4096]),
  shape: z.tuple([size, size.min(2)]),
  nested_blocksize: size.optional(),
  nested_offset: z.number().optional(),
});

/** NF4 or FP4. With double quantisation the scales are 8-bit codes themselves, with a table, scales and an offset. */
function fourBitEntry(module: StoredModule, stateTensor: StoredTensor): StoredTensor {
  const place = `${stateTensor.path}, the quant_state of ${module.name}`;
  const text = Buffer.from(bytesAt(stateTensor, 0, Math.min(1e4, countOf(stateTensor.shape)))).toString();
  const parsed: unknown = blame(place, () => JSON.parse(text));
  const { blocksize, shape, nested_blocksize: nested, nested_offset: offset = 0 } = validate(quantState, parsed, place);
  const { shape: storedShape, itemBytes } = module.codes;
  if (countOf(storedShape) !== Math.ceil(countOf(shape) / 2 / itemBytes))
    throw module.damaged(`its codes do not fill the shape [${shape}]`);
  const packing = { bits: 4, blockSize: blocksize } as const;
  const { blocks } = blocksOf(shape, packing);
  const levels = module.vector("weight.quant_map", 16);
  const absmax = module.vector("weight.absmax", blocks, nested ? "uint8" : undefined);
  if (!nested) return packedEntry(module, shape, packing, () => ({ scales: absmax(), levels: levels() }));
  const groups = Math.ceil(blocks / nested);
  const [table, outer] = [module.vector("weight.nested_quant_map", 256), module.vector("weight.nested_absmax", groups)];
  return packedEntry(module, shape, packing, () => {
    const repeated = op("expand", outer().reshape(groups, 1), [groups, Math.min(nested, blocks)]);
    const scales = table()
      .indexSelect(absmax())
      .mul(repeated.reshape(-1).narrow(0, 0, blocks));
    return { scales: scales.add(offset), levels: levels() };
  });
}

/** LLM.int8() stores each row's largest magnitude as SCB, and the code 127 stands for that. */
function eightBitEntry(module: StoredModule): StoredTensor {
  const { shape } = module.codes;
  const format = module.take("weight_format");
  if (format && countOf(format.shape) > 0 && bytesAt(format, 0, 1).some(Boolean))
    throw module.damaged("its weight_format is a tiled one of old versions of bitsandbytes");
  const largest = module.vector("SCB", must(shape[0]));
  return packedEntry(module, shape, { bits: 8 }, () => ({ scales: largest().div(127) }));
}

/** FP8 has one scale for the matrix, for each row or for each tile. The scales of activations have no use here. */
function fp8Entry(module: StoredModule, tile: readonly number[]): StoredTensor {
  const { name, codes } = module;
  const stored = module.take("weight_scale_inv", "weight_scale");
  module.take("input_scale", "activation_scale", "input_scale_ub");
  if (!stored || stored.itemBytes === 1) throw module.damaged("it has no weight_scale or weight_scale_inv of floats");
  const grid = [stored.shape[0] ?? 1, countOf(stored.shape.slice(1))];
  const [height, width] = codes.shape.map((length, axis) => {
    const step = [length, 1, must(tile[axis])].find((step) => Math.ceil(length / step) === grid[axis]);
    if (!step) throw module.damaged(`its scales, [${stored.shape}], do not fit tiles of [${tile}]`);
    return step;
  }) as [number, number];
  const columns = must(codes.shape[1]);
  const tilesOf = (places: number[], step: number): Tensor =>
    tensor(
      places.map((place) => Math.floor(place / step)),
      "int64",
      "cpu",
    );
  function decode(at: number, count: number): Tensor {
    const first = Math.floor(at / columns);
    const rows = Math.ceil((at + count) / columns) - first;
    const values = readPiece(name, codes, first * columns, rows * columns).to("float32");
    const ofRows = readTensor(name, { ...must(stored), shape: grid }, "float32", "cpu").indexSelect(
      tilesOf(range(rows, first), height),
    );
    const scales = op("index_select", ofRows, 1, tilesOf(range(columns), width));
    return values.mul(scales.reshape(-1)).narrow(0, at - first * columns, count);
  }
  return { ...codes, dtype: "float32", decode };
}

function entryOf(module: StoredModule, quantization: StoredQuantization): StoredTensor | undefined {
  const { dtype, shape } = module.codes;
  const isMatrix = shape.length === 2 && must(shape[0]) > 0 && must(shape[1]) > 1;
  if (quantization.method === "fp8")
    return isMatrix && dtype === "float8_e4m3fn" ? fp8Entry(module, quantization.tile) : undefined;
  const state = module.take("weight.quant_state.bitsandbytes__nf4", "weight.quant_state.bitsandbytes__fp4");
  if (state) return fourBitEntry(module, state);
  return isMatrix && dtype === "int8" ? eightBitEntry(module) : undefined;
}

/** Replaces each quantised matrix and the tensors that describe it by one entry. Other tensors stay as they are. */
export function withQuantizedJoined(
  listed: readonly [string, StoredTensor][],
  quantization: StoredQuantization | undefined,
): [string, StoredTensor][] {
  if (!quantization) return [...listed];
  const byName = new Map(listed);
  const used = new Set<string>();
  const joined = listed.map(([name, stored]): [string, StoredTensor] => {
    if (!name.endsWith(".weight")) return [name, stored];
    const module = new StoredModule(byName, name, stored);
    const entry = entryOf(module, quantization);
    for (const key of module.used) used.add(key);
    return [name, entry ?? stored];
  });
  // An FP8 checkpoint may also have scales for a cache of keys and values in FP8.
  return joined.filter(([name]) => !used.has(name) && !/_attn\.[kv]_scale$/.test(name));
}
