/** Our kernels against libtorch's own operators, forward and backward, at awkward sizes. */
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { bridge } from "../../../src/engine/tensor/bridge.js";
import { scope } from "../../../src/engine/tensor/scope.js";
import { concat, fromBytes, op, tensor } from "../../../src/engine/tensor/tensor.js";
import { Upload } from "../../../src/engine/tensor/upload.js";
import { kernelAttention } from "../../../src/model/nn/attention/attend.js";
import { plainAttention } from "../../../src/model/nn/attention/plain-attention.js";
import { Head } from "../../../src/model/nn/head.js";
import { geglu, linear, rmsNorm, rotationBy, swiglu } from "../../../src/model/nn/layers.js";
import { TokenTrie } from "../../../src/model/nn/layout.js";
import { parentsOf } from "../../../src/model/nn/recurrent/ancestry.js";
import { convolution } from "../../../src/model/nn/recurrent/convolution.js";
import { kernelDeltaRule } from "../../../src/model/nn/recurrent/delta-rule.js";
import { plainDeltaRule } from "../../../src/model/nn/recurrent/plain-delta-rule.js";
import { range, sum } from "../../../src/util/numbers.js";
import { engine, stock } from "../../support/models.js";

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

function expectClose(ours, theirs) {
  const size = (x) => op("max", op("abs", x)).item();
  for (const [i, wanted] of theirs.entries()) expect(size(ours[i].sub(wanted))).toBeLessThan(2e-5 * (1 + size(wanted)));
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
  expectClose(ours, theirs);
}

/** Sequences that are runs of two tokens, so that they fork anywhere. */
function tries(length) {
  const run = fc.tuple(upTo(2), length).map(([token, count]) => Array(count).fill(token));
  return fc.array(fc.array(run, { minLength: 1, maxLength: 4 }), { minLength: 1, maxLength: 6 }).map((all) => {
    const trie = new TokenTrie();
    for (const runs of all) trie.add(runs.flat());
    return trie.layout();
  });
}

function planned(stage) {
  const upload = new Upload();
  const make = stage(upload);
  upload.send("cpu");
  return make();
}

/** A layer's output, and after it the state that it hands on. Only a single sequence has one. */
function withLastState({ spans }, first, layer) {
  const handed = [];
  const output = layer({ first, saveState: spans.length === 1 ? (last) => handed.push(last) : undefined });
  return concat([output, ...handed].map((x) => x.reshape(-1)));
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

  it("linear after a norm or a gate, whose results it computes again", () => {
    holds(
      [upTo(50), upTo(70), upTo(70), upTo(9)],
      (rows, size, inner, rank) => {
        const frozen = normal(inner, size).to("bfloat16");
        const shapes = [[rows, size], [size], [rank, size], [inner, rank], [inner, size], [size, inner]];
        expectSame(
          shapes.map((shape) => normal(...shape).mul(0.3)),
          (on, x, gain, a, b, up, down) => {
            const normed = rmsNorm(on, x, gain, 1e-2);
            return linear(
              on,
              swiglu(on, linear(on, normed, frozen, { a, b, scale: 0.3 }), linear(on, normed, up)),
              down,
            );
          },
        );
      },
      15,
    );
  });

  it("the head's log-probabilities", () => {
    holds([upTo(40), upTo(70), upTo(3000), fc.constantFrom(1, 0.6)], (rows, size, chat, temperature) => {
      const tokens = tensor(
        range(rows).map((i) => (i * 997 + chat - 1) % chat),
        "int64",
        "cpu",
      );
      expectSame([normal(rows, size), normal(chat, size)], (on, x, weight) =>
        new Head(on, weight, temperature).chosen(x, tokens),
      );
    });
  });

  it("soft-capped log-probabilities", () => {
    holds([upTo(9), upTo(70), upTo(300), fc.constantFrom(0.5, 4, 30)], (rows, size, vocabulary, cap) => {
      const tokens = tensor(
        range(rows).map((i) => (i * 97 + vocabulary - 1) % vocabulary),
        "int64",
        "cpu",
      );
      expectSame([normal(rows, size), normal(vocabulary, size)], (on, x, weight) =>
        on.kernels
          ? op("grpo_ma::chosen_log_probs", x, weight, tokens, 1.5, cap)
          : op("log_softmax.int", op("tanh", op("linear", x, weight).div(cap)).mul(1.5 * cap), -1)
              .gather(tokens.reshape(-1, 1))
              .reshape(-1),
      );
    });
  });

  it("norm, gate and rotation", () => {
    holds([upTo(90), upTo(5), upTo(40)], (rows, heads, half) => {
      const x = normal(rows, heads, 2 * half);
      expectSame([x, normal(2 * half)], (on, input, weight) => rmsNorm(on, input, weight, 1e-2));
      expectSame([x.mul(40), normal(...x.shape)], swiglu);
      expectSame([x.mul(4), normal(...x.shape)], geglu);
      expectSame([x], (on, input) => rmsNorm(on, input, null, 1e-2));
      const angles = normal(rows, 1, half);
      expectSame([x], (on, input) => rotationBy(on, angles)(input));
    });
  });

  it("attention over any trie", () => {
    const layouts = tries(fc.oneof({ arbitrary: upTo(70), weight: 15 }, { arbitrary: upTo(700), weight: 1 }));
    holds([layouts, upTo(3), upTo(4), fc.constantFrom(6, 8, 16, 64)], (layout, kvHeads, group, headDim) => {
      const shape = { heads: kvHeads * group, kvHeads };
      const inputs = [shape.heads, kvHeads, kvHeads].map((heads) => normal(layout.tokens.length, heads, headDim));
      expectSame(inputs, (on, q, k, v) => {
        const plan = on.kernels ? kernelAttention : plainAttention;
        return planned((upload) => plan({ engine: on, layout }, upload, shape))(q, k, v);
      });
    });
  });

  it("attention within each query's bounds, at any scale, up to Gemma 4's heads", () => {
    holds(
      [upTo(150), upTo(40), upTo(3), upTo(60), fc.constantFrom(16, 16, 256, 512)],
      (queries, before, group, window, headDim) => {
        const scale = 1.6 / Math.sqrt(headDim);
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
        expectSame(
          [normal(queries, 2 * group, headDim), normal(keys, 2, headDim), normal(keys, 2, headDim)],
          (on, ...qkv) =>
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
                  scale,
                )
              : byHead(
                  op(
                    "scaled_dot_product_attention",
                    ...qkv.map(byHead),
                    fromBytes(seen, [queries, keys], "bool"),
                    0,
                    false,
                    scale,
                    true,
                  ),
                ),
        );
      },
      25,
    );
  });

  const shortTries = tries(fc.oneof(upTo(3), upTo(80)));

  it("the short convolution over any trie", () => {
    holds(
      [shortTries, fc.oneof(upTo(40), upTo(1100)), fc.integer({ min: 2, max: 6 }), fc.constantFrom("silu", undefined)],
      (layout, channels, taps, activation) => {
        const inputs = [normal(layout.tokens.length, channels), normal(1, taps, channels), normal(taps - 1, channels)];
        expectSame(inputs, (on, x, filter, first) => {
          const convolve = planned((upload) =>
            convolution({ engine: on, layout }, parentsOf(layout, false), taps, upload),
          );
          return withLastState(layout, first, (carried) => convolve(x, filter, carried, activation));
        });
      },
      25,
    );
  });

  const headSize = fc.oneof(fc.integer({ min: 3, max: 40 }), fc.constantFrom(16, 83, 128));
  const deltaHeads = fc
    .tuple(upTo(2), upTo(3), headSize, headSize)
    .map(([keyHeads, group, keyDim, valueDim]) => ({ keyHeads, valueHeads: keyHeads * group, keyDim, valueDim }));
  /** At the lowest rate a state lasts for many chunks, and at the highest it is gone within one. */
  const rates = fc.constantFrom(0.01, 0.3, 4);

  function deltaInputs(tokens, { keyHeads, valueHeads, keyDim, valueDim }, rate) {
    const shares = () => op("sigmoid", normal(tokens, valueHeads));
    return [normal(tokens, 2 * keyHeads * keyDim + valueHeads * valueDim), shares().mul(-rate), shares()];
  }

  function deltaRule(frame, heads) {
    const plan = frame.engine.kernels ? kernelDeltaRule : plainDeltaRule;
    return planned((upload) => plan(frame, parentsOf(frame.layout, "sampling" in frame), heads, upload));
  }

  it("the delta rule over any trie", () => {
    holds(
      [shortTries, deltaHeads, rates],
      (layout, heads, rate) => {
        const state = normal(1, heads.valueHeads, heads.keyDim, heads.valueDim);
        expectSame([...deltaInputs(layout.tokens.length, heads, rate), state], (on, qkv, g, beta, first) =>
          withLastState(layout, first, (carried) =>
            deltaRule({ engine: on, layout }, heads)({ qkv, g, beta }, carried),
          ),
        );
      },
      25,
    );
  });

  it("the delta rule on a sampler's states, against a token at a time", () => {
    const counts = fc.array(fc.oneof(fc.constant(1), upTo(80)), { minLength: 1, maxLength: 3 });
    holds(
      [counts, deltaHeads, rates],
      (own, heads, rate) => {
        const layout = { tokens: range(sum(own)), spans: own.map((count) => ({ count, keys: [] })) };
        const sampling = { states: [3, 0, 2], decoding: true };
        const [qkv, g, beta] = deltaInputs(sum(own), heads, rate);
        const states = normal(4, heads.valueHeads, heads.keyDim, heads.valueDim);
        const [ours, theirs] = [engine, stock].map((on) => {
          const pool = states.add(0);
          return [deltaRule({ engine: on, layout, sampling }, heads)({ qkv, g, beta }, { pool }).reshape(-1), pool];
        });
        expectClose(ours, theirs);
      },
      15,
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

    const windows = (...rows) => tensor(rows, "int64", "cpu");
    const convolve = (rows) => op("grpo_ma::convolve", normal(1, 5), normal(1, 5), normal(2, 5), rows, true);
    expect(() => scope(() => convolve(windows(2, 0)))).toThrow("no such row");
    const delta = (name, tokens, channels, chunks) => () =>
      scope(() =>
        op(
          name,
          normal(tokens, channels),
          normal(tokens, 2),
          normal(tokens, 2),
          normal(1, 2, 4, 3),
          table(...chunks),
          0,
        ),
      );
    for (const name of ["grpo_ma::delta_rule", "grpo_ma::delta_rule_"]) {
      expect(delta(name, 3, 15, [0, 3, 0])).toThrow("do not fit");
      expect(delta(name, 3, 14, [0, 4, 0])).toThrow("cover the tokens");
      expect(delta(name, 65, 14, [0, 65, 0])).toThrow("too long");
      expect(delta(name, 3, 14, [0, 3, 1])).toThrow("does not exist");
    }
  });
});
