import { must } from "../../util/errors.js";
import type { DType } from "./bridge.js";
import { fromBytes, op, type Tensor } from "./tensor.js";

/** Gives a tensor on the device, once its upload has been sent. */
export type Uploaded = () => Tensor;

const WORD_BYTES = 8;

/** Many small arrays that go to the device in one copy, since each copy makes the host wait for the device. */
export class Upload {
  /** Lists the arrays' types and shapes, and each constant. Work on two uploads of one signature makes the same calls. */
  signature = "";
  words = 0;
  private readonly parts: { bytes: Uint8Array; word: number }[] = [];
  /** The arrays on the device, once they are sent. A CUDA graph puts its own copy here. */
  buffer?: Tensor;

  private add(values: ArrayBufferView & { length: number }, dtype: DType, shape: readonly number[]): Uploaded {
    const [word, words] = [this.words, Math.ceil(values.byteLength / WORD_BYTES)];
    const count = shape.reduce((product, size) => product * size, 1);
    this.parts.push({ bytes: new Uint8Array(values.buffer, values.byteOffset, values.byteLength), word });
    this.words += words;
    this.signature += `${dtype}[${shape}] `;
    return () => {
      let part = must(this.buffer).narrow(0, word, words);
      if (dtype !== "int64") part = op("view.dtype", part, dtype);
      if (values.byteLength % WORD_BYTES !== 0) part = part.narrow(0, 0, count);
      return shape.length === 1 ? part : part.reshape(...shape);
    };
  }

  /** Adds the values as int64. They must be from 0 to 2³¹ − 1. */
  indices(values: readonly number[], shape = [values.length]): Uploaded {
    const halves = new Int32Array(2 * values.length);
    for (let i = 0; i < values.length; i++) halves[2 * i] = values[i] as number;
    return this.add(halves, "int64", shape);
  }

  int32(values: readonly number[], shape = [values.length]): Uploaded {
    return this.add(Int32Array.from(values), "int32", shape);
  }

  float32(values: readonly number[], shape = [values.length]): Uploaded {
    return this.add(Float32Array.from(values), "float32", shape);
  }

  float64(values: readonly number[], shape = [values.length]): Uploaded {
    return this.add(Float64Array.from(values), "float64", shape);
  }

  booleans(values: Uint8Array, shape: readonly number[]): Uploaded {
    return this.add(values, "bool", shape);
  }

  /** Declares a number that the work passes to an operator, or branches on. */
  constant(value: number): number {
    this.signature += `${value} `;
    return value;
  }

  /** Copies all the arrays to the device, into a buffer that belongs to the current scope. */
  send(device: string): void {
    const bytes = new Uint8Array(this.words * WORD_BYTES);
    for (const part of this.parts.splice(0)) bytes.set(part.bytes, part.word * WORD_BYTES);
    this.buffer = fromBytes(bytes, [this.words], "int64").on(device);
  }
}
