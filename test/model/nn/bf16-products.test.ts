/** `--dtype bfloat16` on the CPU's kernels. On a processor with no bf16 instructions, libtorch emulates them. */
import { describe, expect, it } from "vitest";
import { startEngine } from "../../../src/engine/runtime/engine.js";
import { bridge } from "../../../src/engine/tensor/bridge.js";
import { scope } from "../../../src/engine/tensor/scope.js";
import { op } from "../../../src/engine/tensor/tensor.js";
import { frozenType } from "../../../src/model/hub/model.js";
import { denseWeight } from "../../../src/model/nn/linear.js";
import { silent } from "../../../src/util/events.js";
import { engine, relativeError, stock } from "../../support/models.js";

/** The errors of the result, and of the gradients of x, the weight and LoRA's two matrices, against stock fp32. */
function errorsWith(rows) {
  return scope(() => {
    bridge().seed("cpu", 1);
    const normal = (...shape) => op("randn", shape, "float32");
    const [upstream, ...inputs] = [normal(rows, 40), normal(rows, 48), normal(40, 48), normal(4, 48), normal(40, 4)];
    const [ours, theirs] = [{ ...engine, bf16: "products" }, stock].map((on) => {
      const [x, weight, a, b] = inputs.map((input) => input.leaf());
      const y = denseWeight(weight).product(on, x, { a, b, scale: 0.3 });
      y.backward(upstream);
      return [y, ...[x, weight, a, b].map((leaf) => leaf.grad())].map((result) => result.numbers());
    });
    return ours.map((values, i) => relativeError(values, theirs[i]));
  });
}

describe.runIf(engine.kernels)("bf16 on the kernels", () => {
  it("rounds the weight's products over many rows, and never LoRA's", () => {
    const errors = errorsWith(70);
    for (const error of errors.slice(0, 3)) expect(error).toSatisfy((size) => size > 1e-4 && size < 2 ** -7);
    expect(Math.max(...errors.slice(3))).toBeLessThan(1e-5);
  });

  it("leaves few rows in fp32", () => {
    expect(Math.max(...errorsWith(16))).toBeLessThan(1e-5);
  });

  it("holds frozen matrices in bf16, and norms in fp32", async () => {
    const asked = await startEngine({ device: "cpu", dtype: "bfloat16" }, silent);
    expect(asked).toMatchObject({ kernels: true, dtype: "float32" });
    expect([[8, 8], [8]].map((shape) => frozenType(asked, { dtype: "float32", shape }))).toEqual([
      "bfloat16",
      "float32",
    ]);
  });
});
