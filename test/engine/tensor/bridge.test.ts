/** No value can crash the bridge. The calls run in a child process, whose last line names one that did. */
import { spawnSync } from "node:child_process";
import { expect, it } from "vitest";
import { bridge } from "../../../src/engine/tensor/bridge.js";
import { CUDA_ONLY, OPERATORS } from "../../../src/engine/tensor/operators.js";
import { scope } from "../../../src/engine/tensor/scope.js";
import { fromBytes, op, ops, zeros } from "../../../src/engine/tensor/tensor.js";
import { supportFile } from "../../support/files.js";
import "../../support/models.js";

it("survives bad arguments to every function and operator", () => {
  const script = supportFile("fuzz-bridge.mjs");
  const options = { encoding: "utf8", maxBuffer: 2 ** 28, timeout: 100_000 };
  const { status, stdout, stderr } = spawnSync(process.execPath, [script, "1", "120"], options);
  const last = stdout.trimEnd().split("\n").at(-1);
  expect(status, `${last}\n${stderr}`).toBe(0);
  // An operator that accepts nothing has not been tested: give it an entry in the script's EXAMPLES.
  const accepted = JSON.parse(last);
  const present = [...OPERATORS].filter((name) => !name.includes("::") || bridge().findOperator(name) >= 0);
  expect(present.filter((name) => !accepted[name] && !CUDA_ONLY.includes(name))).toEqual([]);
});

const floats = (...shape) => zeros(shape, "float32", "cpu");
const adamW = (weight, moment) =>
  ops("_fused_adamw_", [weight], [weight], [moment], [moment], [], [floats(1)], 1, 0.9, 0.9, 0, 1, false, false);

function detachedOnTheWay() {
  const bytes = new Float32Array(1e6);
  const get = () => structuredClone(bytes.buffer, { transfer: [bytes.buffer] }) && 1e6;
  return fromBytes(bytes, Object.defineProperty([], 0, { get }), "float32");
}

it.each([
  [() => op("_reshape_alias", floats(1), [1e9], [1]), "no operator"],
  [() => op("as_strided", floats(1), [1], [1]), "no operator"],
  [() => adamW(floats(1e6), floats(1)), "like their weight"],
  [() => adamW(op("expand", floats(1), [1e6]), floats(1e6)), "contiguous"],
  [() => op("scaled_dot_product_attention", floats(1, 1, 2, 8), floats(1, 1, 1e5, 8), floats(1, 1, 1, 8)), "one shape"],
  [
    () =>
      op("scaled_dot_product_attention", floats(2, 1, 8), floats(0, 1, 8), floats(0, 1, 8), null, 0, false, null, true),
    "keys",
  ],
  [() => op("expand", floats(1), [2 ** 41]), "too large"],
  [() => op("expand", floats(1), [2 ** 29]).bytes(), "in pieces"],
  [() => floats(1).on("meta"), "unknown device"],
  [detachedOnTheWay, "0 bytes do not fill"],
])("refuses the unsafe call %#", (call, message) => {
  expect(() => scope(call)).toThrow(message);
});
