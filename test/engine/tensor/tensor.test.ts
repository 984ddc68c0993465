import { describe, expect, it } from "vitest";
import { bridge } from "../../../src/engine/tensor/bridge.js";
import { noGrad, Owner, scope } from "../../../src/engine/tensor/scope.js";
import { fromBytes, op, tensor } from "../../../src/engine/tensor/tensor.js";
import "../../support/models.js";

const floats = (...values) => tensor(values, "float32", "cpu");
const live = () => bridge().liveTensors();

describe("scopes", () => {
  it("free what they make and hand results to the parent", () => {
    const before = live();
    scope(() => {
      const { sum } = scope(() => ({ sum: floats(1, 2).add(floats(3, 4)).mul(0.5) }));
      expect(live()).toBe(before + 1);
      expect(sum.numbers()).toEqual([2, 3]);
    });
    expect(live()).toBe(before);
  });

  it("free on a throw, and restore the gradient mode", () => {
    const before = live();
    expect(() => noGrad(() => floats(1, 2).add(floats(1, 2, 3)))).toThrow(/aten::add.*must match/);
    expect(live()).toBe(before);
    expect(scope(() => floats(1).leaf().mul(2).requiresGrad)).toBe(true);
  });

  it("name a use after free", () => {
    const owner = new Owner();
    const kept = owner.keep(() => floats(7));
    expect(kept.item()).toBe(7);
    owner[Symbol.dispose]();
    expect(() => kept.item()).toThrow("use after free");
  });

  it("refuse promises and homeless tensors", () => {
    expect(() => scope(async () => 1)).toThrow("synchronous");
    expect(() => fromBytes(new Float32Array(1), [1], "float32")).toThrow("outside any scope");
  });
});

describe("the bridge", () => {
  it("differentiates", () => {
    scope(() => {
      const x = floats(1, 2, 3).leaf();
      x.mul(x).sum().backward();
      expect(x.grad().numbers()).toEqual([2, 4, 6]);
    });
  });

  it.each([
    [() => op("no_such_operator"), "no operator"],
    [() => op("exp"), "expected a tensor"],
    [() => op("exp", 1), "expected a tensor"],
    [() => op("exp", floats(1), 2), "too many arguments"],
    [() => op("narrow", floats(1), 0.5, 0, 1), "whole number"],
    [() => floats(1).to("int3"), "unknown dtype"],
    [() => floats(1).indexSelect(tensor([5], "int64", "cpu")), "out of range"],
    [() => fromBytes(new Uint8Array(3), [1], "float32"), "do not fill"],
  ])("turns wrong call %# into an error", (call, message) => {
    expect(() => scope(call)).toThrow(message);
  });
});
