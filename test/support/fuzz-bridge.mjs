/**
 * Calls the bridge with bad values: `fuzz-bridge.mjs SEED ROUNDS [NAME...]`. It prints each call before it makes it, so
 * that the last line names the one that crashed, and at the end how often each operator accepted its arguments.
 */
import { writeSync } from "node:fs";
import { inspect } from "node:util";
import { startEngine } from "../../dist/engine/runtime/engine.js";
import { bridge } from "../../dist/engine/tensor/bridge.js";
import { OPERATORS } from "../../dist/engine/tensor/operators.js";
import { scope } from "../../dist/engine/tensor/scope.js";
import { op, ops, Tensor, tensor, zeros } from "../../dist/engine/tensor/tensor.js";
import { range } from "../../dist/util/numbers.js";
import { Random } from "../../dist/util/random.js";

const [seed, rounds, ...chosen] = process.argv.slice(2);
await startEngine({ device: "cpu", dtype: "auto" }, () => {});

const DTYPES = [
  "float32",
  "float64",
  "float16",
  "bfloat16",
  "int32",
  "int64",
  "bool",
  "uint8",
  "int8",
  "float8_e4m3fn",
];
const WHOLES = [0, 1, 2, 3, -1, -2, 64, -1e9, 2 ** 41, -(2 ** 53), 2 ** 53];
const NUMBERS = [...WHOLES, 0.5, 1e-8, 1e300, Number.NaN, Infinity, -Infinity];
let random;
const pick = (items) => random.pick(items);
const oneIn = (count) => random.integer(1, count) === 1;
/** Most arguments are plausible, since only a call that passes the first checks reaches a kernel. */
const mostly = (usual, odd) => (oneIn(6) ? odd() : usual());
const anyShape = () => range(pick([0, 1, 1, 2, 2, 3, 4, 5])).map(() => pick([0, 1, 1, 2, 2, 3, 8]));

/** A large size makes a missing check read far enough to fault. */
const resized = (shape) =>
  shape.toSpliced(random.integer(0, shape.length), 1, pick(shape.includes(3e3) ? [0, 1] : [0, 1, 3e3, 3e3]));

function anyTensor(shape, dtype) {
  const value = mostly(
    () => pick([0, 1]),
    () =>
      pick(
        dtype.includes("8") ? [2, 127] : dtype.startsWith("int") ? [2, -1, -1e9, 1e9] : [-1, 6e4, Number.NaN, Infinity],
      ),
  );
  const made = mostly(
    () => op("full", shape, value, dtype),
    pick([
      () => op("full", anyShape(), value, dtype),
      () => op("full", shape, 1, pick(DTYPES)),
      () => op("full", resized(shape), 1, dtype),
      () => op("expand", op("full", [], value, dtype), shape),
      () => op("full", shape.toReversed(), value, dtype).permute(...range(shape.length).reverse()),
    ]),
  );
  return made.dtype.includes("float") && oneIn(2) ? made.leaf() : made;
}

function detached() {
  const bytes = new Uint8Array(4);
  structuredClone(bytes.buffer, { transfer: [bytes.buffer] });
  return bytes;
}

/** An array whose one item runs `effect` when it is read. */
const trap = (effect, item) => Object.defineProperty([], 0, { get: () => effect() ?? item });

function hostile() {
  const victim = zeros([2], "float32", "cpu");
  const thrower = () => {
    throw pick([new Error("getter"), null, 7, Symbol("thrown")]);
  };
  const revoked = Proxy.revocable([], {});
  revoked.revoke();
  return pick([
    ...[undefined, null, true, "", "\0", "meta", "cuda:99", "float32", "cpu", 1n, Symbol("s"), () => {}, {}, []],
    ...[
      pick(NUMBERS),
      [pick(NUMBERS)],
      Array(2 ** 32 - 1),
      Array(99).fill(1),
      revoked.proxy,
      { handle: pick(NUMBERS) },
    ],
    ...[detached(), new Uint8Array(new SharedArrayBuffer(4)), new DataView(new ArrayBuffer(4)), victim, [victim]],
    ...[trap(thrower), trap(() => victim.free(), victim), Object.defineProperty({}, "handle", { get: thrower })],
    [victim, Object.defineProperty({}, "handle", { get: () => victim.free() ?? victim.handle })],
  ]);
}

/** The arguments of a schema as [type, name], such as ["int[]?", "dim"]. A call with too many shows the schema. */
function parametersOf(name) {
  try {
    op(name, ...Array(99));
  } catch ({ message }) {
    const list = message.match(/\((.*?)\) -> /)?.[1].replace(/\([a-z][^)]*\)|=\[[^\]]*\]|\*, /g, "");
    return list?.split(", ").map((entry) =>
      entry
        .replace("SymInt", "int")
        .replace(/\[\d\]/, "[]")
        .split(/[ =]/),
    );
  }
}

function argumentsFor(parameters) {
  const shape = oneIn(2) ? anyShape() : Array(pick([1, 2, 2, 3, 4])).fill(pick([1, 2]));
  const dtype = mostly(
    () => "float32",
    () => pick(DTYPES),
  );
  const length = pick([0, 1, 1, 1, 2]);
  const whole = () =>
    mostly(
      () => pick([0, 1, -1]),
      () => pick(WHOLES),
    );
  const number = () =>
    mostly(
      () => 0.5,
      () => pick(NUMBERS),
    );
  const like = () => anyTensor(pick([shape, shape, shape, shape.slice(-1), shape.slice(-2)]), dtype);
  const makers = {
    Tensor: (name) => {
      if (/^(index|indices|sorter)$/.test(name)) return anyTensor(pick([shape, shape.slice(0, 1)]), "int64");
      return /^(mask|condition)$/.test(name) ? anyTensor(shape, "bool") : like();
    },
    "Tensor[]": () =>
      range(
        mostly(
          () => length,
          () => pick([0, 1, 3]),
        ),
      ).map(() => anyTensor(shape, dtype)),
    int: whole,
    "int[]": () => pick([shape, shape.slice(-1), range(shape.length), shape.map(whole), [whole()]]),
    float: number,
    Scalar: number,
    bool: () => oneIn(3),
    str: () => pick(["none", "tanh", "left", "right"]),
    ScalarType: () =>
      mostly(
        () => dtype,
        () => pick(DTYPES),
      ),
    Device: () => "cpu",
  };
  return parameters.map(([type, name]) =>
    type.endsWith("?") && !oneIn(3) ? null : makers[type.replace("?", "")]?.(name),
  );
}

const ints = (...row) =>
  tensor(
    row.map((item) => (oneIn(9) ? pick([0, -1, 3, 2 ** 31 - 1]) : item)),
    "int32",
    "cpu",
  ).reshape(1, -1);
const floats = (...shapes) => shapes.map((shape) => anyTensor(shape, "float32"));
const lists = (...shapes) => floats(...shapes).map((each) => [each.detach()]);
const indexed = () => [...floats([3, 4]), 0, anyTensor([2], "int64"), ...floats([2, 4])];
const deltaRule = () => [...floats([3, 14], [3, 2], [3, 2], [1, 2, 4, 3]), ints(0, 3, 0), 1e-6];
const packed = () =>
  oneIn(2)
    ? [anyTensor([3, 16], "uint8"), ...floats([3], [16]), 9]
    : [anyTensor([9, 8], "int8"), ...floats([9]), null, 9];
/** Chance alone would seldom make these fit. */
const EXAMPLES = {
  "grpo_ma::attend": () => [...floats([2, 2, 8], [2, 1, 8], [2, 1, 8]), ints(0, 2, 0, 1), ints(0, 2)],
  "grpo_ma::chosen_log_probs": () => [...floats([3, 8], [9, 8]), anyTensor([3], "int64"), 2, pick([null, 3])],
  "grpo_ma::convolve": () => [...floats([3, 5], [1, 5], [2, 5]), anyTensor([6], "int64"), oneIn(2)],
  "grpo_ma::delta_rule": deltaRule,
  "grpo_ma::delta_rule_": deltaRule,
  "grpo_ma::linear": () => [...floats([3, 8], [9, 8], [2, 8], [9, 2]), 2],
  "grpo_ma::quantized_linear": () => [...floats([3, 8]), ...packed(), ...floats([2, 8], [9, 2]), 2],
  "grpo_ma_stock::dequantize": () => [...packed(), 8],
  "grpo_ma_stock::quantize": () => floats([3, 8], [16]),
  "grpo_ma_stock::quantized_linear": () => [...floats([3, 8]), ...packed()],
  scaled_dot_product_attention: () => {
    const [q, k, v, mask] = [2, 1, 1]
      .map((heads) => pick([heads, 2, 2]))
      .map((heads) => [2, heads, 3, 8])
      .concat([[3, 3]])
      .map((shape) => (oneIn(4) ? resized(shape) : shape));
    return [
      ...floats(q, k, v),
      oneIn(3) ? anyTensor(mask, pick(["bool", "float32"])) : null,
      0,
      oneIn(4),
      null,
      oneIn(2),
    ];
  },
  linalg_solve_triangular: () => [...floats([2, 3, 3], [2, 3, 4]), oneIn(2), !oneIn(4), oneIn(2)],
  addmm: () => floats([3], [2, 4], [4, 3]),
  addmm_: () => [floats([2, 3])[0].detach(), ...floats([2, 4], [4, 3])],
  split_with_sizes: () => [...floats([2, 3]), [1, pick([2, 2, ...WHOLES])], 1],
  embedding: () => [...floats([3, 4]), anyTensor([5], "int64"), pick(WHOLES), oneIn(3), oneIn(3)],
  index_add: indexed,
  index_copy: indexed,
  index_copy_: indexed,
  layer_norm: () => floats([2, 8], [8], [8]).toSpliced(1, 0, [8]),
  "grpo_ma::rotate": () => floats([2, 3, 4], [2, 1, 2], [2, 1, 2]),
  _fused_adamw_: () => [...lists([9], [9], [9], [9]), [], ...lists([1]), 0.1, 0.9, 0.9, 0, 1e-8, oneIn(4), false],
};

Tensor.prototype[inspect.custom] = function () {
  return `${this.dtype}[${this.shape}]`;
};

function attempt(name, args, call) {
  writeSync(1, `${name} ${inspect(args, { breakLength: Infinity, compact: true, showProxy: true })}\n`);
  try {
    call();
    return 1;
  } catch {
    return 0;
  }
}

function callOperator(name, parameters) {
  const args = name in EXAMPLES && oneIn(2) ? EXAMPLES[name]() : argumentsFor(parameters);
  if (oneIn(8)) args[random.integer(0, args.length)] = pick(args);
  if (oneIn(8)) args[random.integer(0, args.length)] = hostile();
  return attempt(name, args, () => {
    for (const result of ops(name, ...args)) {
      result.bytes();
      if (result.requiresGrad) result.backward(anyTensor(result.shape, result.dtype));
    }
  });
}

function callFunction(name) {
  const bytes = new Float32Array(1);
  const detaching = trap(() => void structuredClone(bytes.buffer, { transfer: [bytes.buffer] }), 1);
  const huge = op("expand", zeros([], "float32", "cpu"), [2 ** 40]);
  const args = mostly(
    () => range(3).map(() => (oneIn(4) ? anyTensor(anyShape(), pick(DTYPES)) : hostile())),
    () =>
      pick([[bytes, detaching, "float32"], [bytes, [pick(WHOLES), pick(WHOLES)], "bool"], [huge], [[huge], [huge]]]),
  );
  return attempt(name, args, () => bridge()[name](...args));
}

const accepted = {};
for (const name of chosen.length > 0 ? chosen : [...OPERATORS, ...Object.keys(bridge())]) {
  const parameters = OPERATORS.has(name) && parametersOf(name);
  // The kernels are absent on some processors, and the collectives until ranks join.
  if (parameters === undefined) continue;
  for (const round of range(Number(rounds))) {
    random = new Random([seed, name, round]);
    bridge().setGradMode(parameters ? !oneIn(3) : true);
    const isAccepted = scope(() => (parameters ? callOperator(name, parameters) : callFunction(name)));
    if (parameters) accepted[name] = (accepted[name] ?? 0) + isAccepted;
  }
}
writeSync(1, `${JSON.stringify(accepted)}\n`);
