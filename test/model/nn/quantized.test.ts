/** The products on codes, at shapes that reach every path of the kernels. */
import fc from "fast-check";
import { expect, it } from "vitest";
import { scope } from "../../../src/engine/tensor/scope.js";
import { ops, tensor } from "../../../src/engine/tensor/tensor.js";
import { denseWeight } from "../../../src/model/nn/linear.js";
import { NF4, quantizedWeight } from "../../../src/model/nn/quantized.js";
import { range } from "../../../src/util/numbers.js";
import { ENGINES, engine } from "../../support/models.js";

const wave = (count, phase) => range(count).map((i) => Math.fround(Math.sin(i * i * 0.37 + phase)));
const floats = (values, ...shape) => tensor(values, "float32", engine.device).reshape(...shape);

/** Arbitrary codes and scales, and the values that they stand for, worked out one by one. */
function example(rows, columns, blockSize) {
  const size = blockSize ?? columns;
  const blocks = Math.ceil((rows * columns) / size);
  const scales = wave(blocks, 1);
  const bytes = wave(blockSize ? (blocks * size) / 2 : rows * columns, 2).map((x) => Math.floor(x * 1e6) & 255);
  const level = (i) => (blockSize ? Math.fround(NF4[(bytes[i >> 1] >> (i % 2 ? 0 : 4)) & 15]) : bytes[i] - 128);
  const values = range(rows * columns).map((i) => level(i) * scales[Math.floor(i / size)]);
  const codes = blockSize
    ? tensor(bytes, "uint8", engine.device)
    : tensor(
        bytes.map((byte) => byte - 128),
        "int8",
        engine.device,
      );
  const packed = { codes: codes.reshape(blocks, -1), scales: floats(scales, -1), levels: blockSize && floats(NF4, 16) };
  return [quantizedWeight(packed, [rows, columns]), denseWeight(floats(values, rows, columns))];
}

const shapes = fc.record({
  tokens: fc.constantFrom(1, 3, 4, 6, 19, 40),
  rows: fc.oneof(fc.integer({ min: 1, max: 140 }), fc.constant(800)),
  columns: fc.oneof(fc.integer({ min: 2, max: 140 }), fc.constantFrom(48, 64, 192, 816)),
  blockSize: fc.constantFrom(undefined, 32, 64, 256),
});

it.each(ENGINES)("on %s, give the very results and gradients of the dense matrix", (_, on) => {
  const check = ({ tokens, rows, columns, blockSize }) =>
    scope(() => {
      fc.pre(rows * columns < 6e4);
      const [ours, theirs] = example(rows, columns, blockSize).map((weight) => {
        const [x, a, b] = [
          [tokens, columns],
          [2, columns],
          [rows, 2],
        ].map(([m, n], i) => floats(wave(m * n, i), m, n).leaf());
        const y = weight.product(on, x, { a, b, scale: 0.5 });
        y.backward(floats(wave(y.count, 5), tokens, rows));
        return [y, x.grad(), a.grad(), b.grad()].map((result) => Buffer.from(result.bytes()).toString("base64"));
      });
      expect(ours).toEqual(theirs);
    });
  fc.assert(fc.property(shapes, check), { seed: 1, numRuns: 60 });
});

it("quantises zeros to zeros", () => {
  scope(() => {
    for (const levels of [undefined, tensor(NF4, "float32", "cpu")]) {
      const [codes, scales] = ops(
        "grpo_ma_stock::quantize",
        tensor(Array(64).fill(0), "float32", "cpu").reshape(1, 64),
        levels,
      );
      expect(codes.numbers()[0]).toBe(levels ? 0x77 : 0);
      expect(quantizedWeight({ codes, scales, levels }, [1, 64]).merged().numbers()).toEqual(Array(64).fill(0));
    }
  });
});
