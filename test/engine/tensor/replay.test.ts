import { expect, it, vi } from "vitest";
import { bridge } from "../../../src/engine/tensor/bridge.js";
import { Replay } from "../../../src/engine/tensor/replay.js";
import { noGrad, scope } from "../../../src/engine/tensor/scope.js";
import { concat, op, ops, tensor } from "../../../src/engine/tensor/tensor.js";
import { Upload } from "../../../src/engine/tensor/upload.js";
import "../../support/models.js";

const floats = (...values) => tensor(values, "float32", "cpu");

function through(replay, values, work) {
  return scope(() => {
    const upload = new Upload();
    const x = upload.float32(values);
    upload.send("cpu");
    return replay.run(upload, upload, () => work(x())).numbers();
  });
}

it("repeats a pass on new inputs and changed weights, and updates a state once for each pass", () => {
  noGrad(() => {
    using replay = new Replay();
    const [weight, state, live] = [floats(10), floats(1), bridge().liveTensors()];
    const work = vi.fn((x) => {
      const [first, rest] = ops("split_with_sizes", x, [1, x.count - 1]);
      op("mul_.Tensor", state, first);
      return concat([scope(() => rest.mul(weight).add(1)), weight, state]);
    });
    expect(through(replay, [2, 3], work)).toEqual([31, 10, 2]);
    expect(through(replay, [4, 5], work)).toEqual([51, 10, 8]);
    scope(() => void op("copy_", weight, floats(100)));
    expect(through(replay, [1, 6], work)).toEqual([601, 100, 8]);
    expect(work).toHaveBeenCalledTimes(1);
    expect(through(replay, [3, 1, 2], work)).toEqual([101, 201, 100, 24]);
    expect(work).toHaveBeenCalledTimes(2);
    expect(bridge().liveTensors()).toBe(live);
  });
});

it("never repeats a pass that reads values, or makes a tensor from them", () => {
  let count = 0;
  for (const [work, second] of [
    [(x) => x.mul(x.item()), 9],
    [(x) => x.add(floats(count++)), 4],
  ]) {
    using replay = new Replay();
    through(replay, [2], work);
    expect(through(replay, [3], work)).toEqual([second]);
  }
});

it("records again after a pass has thrown", () => {
  using replay = new Replay();
  expect(() => through(replay, [2], (x) => x.reshape(5))).toThrow(/shape/);
  const work = vi.fn((x) => x.mul(2));
  expect([through(replay, [3], work), through(replay, [4], work)]).toEqual([[6], [8]]);
  expect(work).toHaveBeenCalledTimes(1);
});
