/** Our kernels against libtorch's own operators, forward and backward, at awkward sizes. */
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { kernelAttention } from "../../src/nn/attention/kernel-attention.js";
import { plainAttention } from "../../src/nn/attention/plain-attention.js";
import { Head } from "../../src/nn/head.js";
import { linear, rmsNorm, rotationBy, swiglu } from "../../src/nn/layers.js";
import { TokenTrie } from "../../src/nn/layout.js";
import { bridge } from "../../src/tensor/bridge.js";
import { scope } from "../../src/tensor/scope.js";
import { fromBytes, op, tensor } from "../../src/tensor/tensor.js";
import { Upload } from "../../src/tensor/upload.js";
import { range } from "../../src/util/numbers.js";
import { engine, stock } from "../support/models.js";

bridge().setThreads(2);

const normal = (...shape) => op("randn", shape, "float32");
const upTo = (max) => fc.integer({ min: 1, max });

function holds(sizes, check, numRuns = 60) {
  bridge().seed("cpu", 1);
  fc.assert(
    fc.property(...sizes, (...values) => scope(() => void check(...values))),
    { seed: 1, numRuns },
  );
}

function expectSame(inputs, layer) {
  let upstream: unknown;
  const [ours, theirs] = [engine, stock].map((on) => {
    const leaves = inputs.map((input) => input.leaf());
    const output = layer(on, ...leaves);
    upstream ??= normal(...output.shape);
    output.backward(upstream);
    return [output, ...leaves.map((leaf) => leaf.grad())];
  });
  const size = (x) => op("max", op("abs", x)).item();
  for (const [i, wanted] of theirs.entries()) expect(size(ours[i].sub(wanted))).toBeLessThan(2e-5 * (1 + size(wanted)));
}

describe.runIf(engine.kernels)("kernels", () => {
  const width = fc.oneof(
    upTo(40),
    upTo(130).map((n) => 8 * n),
    upTo(1700),
  );

  it("linear, with bf16 weights and LoRA", () => {
    holds(
      [fc.oneof(upTo(24), upTo(900)), width, width, upTo(17)],
      (rows, inputs, outputs, rank) => {
        const weight = normal(outputs, inputs).to("bfloat16");
        expectSame([normal(rows, inputs), normal(rank, inputs), normal(outputs, rank)], (on, x, a, b) =>
          linear(on, x, weight, { a, b, scale: 0.3 }),
        );
      },
      150,
    );
  });

  it("linear, with trained weights", () => {
    holds([upTo(70), width, width], (rows, inputs, outputs) =>
      expectSame([normal(rows, inputs), normal(outputs, inputs)], linear),
    );
  });

  it("the head's log-probabilities", () => {
    holds([upTo(40), upTo(70), upTo(3000), fc.constantFrom(1, 0.6)], (rows, size, vocabulary, temperature) => {
      const tokens = tensor(
        range(rows).map((i) => (i * 997 + vocabulary - 1) % vocabulary),
        "int64",
        "cpu",
      );
      expectSame([normal(rows, size), normal(vocabulary, size)], (on, x, weight) =>
        new Head(on, weight, temperature).chosen(x, tokens),
      );
    });
  });

  it("norm, gate and rotation", () => {
    holds([upTo(90), upTo(5), upTo(40)], (rows, heads, half) => {
      const x = normal(rows, heads, 2 * half);
      expectSame([x, normal(2 * half)], (on, input, weight) => rmsNorm(on, input, weight, 1e-2));
      expectSame([x.mul(40), normal(...x.shape)], swiglu);
      const angles = normal(rows, 1, half);
      expectSame([x], (on, input) => rotationBy(on, angles)(input));
    });
  });

  it("attention over any trie", () => {
    const run = fc
      .tuple(upTo(2), fc.oneof({ arbitrary: upTo(70), weight: 15 }, { arbitrary: upTo(700), weight: 1 }))
      .map(([token, count]) => Array(count).fill(token));
    const sequences = fc.array(fc.array(run, { minLength: 1, maxLength: 4 }), { minLength: 1, maxLength: 6 });
    holds([sequences, upTo(3), upTo(4), fc.constantFrom(6, 8, 16, 64)], (all, kvHeads, group, headDim) => {
      const trie = new TokenTrie();
      for (const runs of all) trie.add(runs.flat());
      const layout = trie.layout();
      const inputs = [kvHeads * group, kvHeads, kvHeads].map((heads) => normal(trie.size, heads, headDim));
      expectSame(inputs, (on, q, k, v) => {
        const upload = new Upload();
        const attend = (on.kernels ? kernelAttention : plainAttention)({ engine: on, layout }, upload, {
          heads: kvHeads * group,
          kvHeads,
        });
        upload.send("cpu");
        return attend()(q, k, v);
      });
    });
  });

  it("attention within each query's bounds, at any scale", () => {
    holds(
      [upTo(150), upTo(40), upTo(3), upTo(60)],
      (queries, before, group, window) => {
        const keys = before + queries;
        // A window back, and up to the end of each run of seven.
        const bounds = range(queries, before).map((at) => [
          Math.max(0, at - window),
          Math.min(keys, 7 * Math.ceil((at + 1) / 7)),
        ]);
        const ints = (rows) => fromBytes(Int32Array.from(rows.flat()), [rows.length, rows[0].length], "int32");
        const seen = Uint8Array.from(
          bounds.flatMap(([first, end]) => range(keys).map((key) => key >= first && key < end)),
        );
        const byHead = (x) => x.permute(1, 0, 2);
        expectSame([normal(queries, 2 * group, 16), normal(keys, 2, 16), normal(keys, 2, 16)], (on, ...qkv) =>
          on.kernels
            ? op(
                "grpo_ma::attend",
                ...qkv,
                ints([[0, queries, 0, 2]]),
                ints([
                  [0, before],
                  [before, queries],
                ]),
                ints(bounds),
                0.4,
              )
            : byHead(
                op(
                  "scaled_dot_product_attention",
                  ...qkv.map(byHead),
                  fromBytes(seen, [queries, keys], "bool"),
                  0,
                  false,
                  0.4,
                  true,
                ),
              ),
        );
      },
      25,
    );
  });

  it("refuse shapes and ranges that would read out of bounds", () => {
    const table = (...values) => fromBytes(Int32Array.from(values), [1, values.length], "int32");
    const attend = (spans, ranges) =>
      op("grpo_ma::attend", normal(2, 1, 8), normal(2, 1, 8), normal(2, 1, 8), spans, ranges);
    expect(() => scope(() => linear(engine, normal(2, 8), normal(3, 9)))).toThrow("shape");
    expect(() => scope(() => attend(table(0, 2, 0, 1), table(1, 2)))).toThrow("out of bounds");
    expect(() => scope(() => attend(table(0, 2, 1, 1), table(0, 2)))).toThrow("does not exist");
    expect(() => scope(() => attend(table(0, 1, 0, 1), table(0, 2)))).toThrow("cover the queries");
  });
});
