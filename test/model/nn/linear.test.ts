/** A second kind of linear weight, which has no dense matrix, must serve everything that the dense kind does. */
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { scope } from "../../../src/engine/tensor/scope.js";
import { concat } from "../../../src/engine/tensor/tensor.js";
import { Decoder } from "../../../src/model/decoder.js";
import { expectedWeights, frozenBytes, writeModel } from "../../../src/model/hub/model.js";
import { TokenTrie } from "../../../src/model/nn/layout.js";
import { denseWeight, tensorBytes } from "../../../src/model/nn/linear.js";
import { mapAdapter } from "../../../src/model/nn/lora.js";
import { range, sum } from "../../../src/util/numbers.js";
import { fixture, scratch, storedFloats } from "../../support/files.js";
import { ENGINES, findStored, load, relativeError, testOwner } from "../../support/models.js";

/** Keeps a matrix as its even and its odd rows, and puts it together for each use. */
function interleaved({ matrix, shape, bytes }) {
  const pairs = matrix.reshape(shape[0] / 2, 2, -1);
  const halves = [0, 1].map((i) => pairs.narrow(1, i, 1).mul(1));
  const whole = () => denseWeight(concat(halves, 1).reshape(...shape));
  return {
    halves,
    shape,
    bytes,
    product: (engine, x, lora) => whole().product(engine, x, lora),
    merged: (lora) => whole().merged(lora),
  };
}

describe.each(ENGINES)("on %s", (_, engine) => {
  const source = { model: fixture("qwen2", "model"), adapter: fixture("qwen2", "adapter") };

  it("another kind of weight gives the same outputs, gradients and export", async () => {
    const [dense, { files }, owner] = [await load(source, engine), await findStored(source), testOwner()];
    const changed = owner.keep(() =>
      Object.entries(dense.weights).map(([name, weight]) => [name, weight.matrix ? interleaved(weight) : weight]),
    );
    const trie = new TokenTrie();
    trie.add(range(9, 30));
    const results = [dense.weights, Object.fromEntries(changed)].map((weights) =>
      scope(() => {
        const adapter = mapAdapter(dense.adapter, (matrix) => matrix.leaf());
        const model = new Decoder(engine, dense.architecture, weights, adapter);
        const hidden = model.hidden(trie.layout(), range(9));
        hidden.sum().backward();
        const folder = scratch();
        writeModel(folder, files, model, "float32");
        return {
          hidden: hidden.numbers(),
          gradient: Object.values(adapter.layers).flatMap(({ a, b }) => [a.grad().numbers(), b.grad().numbers()]),
          exported: storedFloats(join(folder, "model.safetensors")),
          sampled: model.forSampling(owner).hidden(trie.layout(), range(9)).numbers(),
        };
      }),
    );
    expect({ ...results[1], sampled: null }).toEqual({ ...results[0], sampled: null });
    expect(relativeError(results[1].sampled, results[0].sampled)).toBeLessThan(1e-5);
  });

  it.each(["qwen2", "qwen3_moe", "gemma3"])("config.json alone gives the bytes that %s takes", async (family) => {
    const model = fixture(family, "model");
    const [{ weights }, stored] = [await load({ model }, engine), await findStored({ model })];
    const taken = sum(Object.values(weights).map((weight) => (weight.product ? weight.bytes : tensorBytes(weight))));
    expect(frozenBytes(engine, stored.weights)).toBe(taken);
    expect(frozenBytes(engine, expectedWeights(stored.files))).toBe(taken);
  });
});
