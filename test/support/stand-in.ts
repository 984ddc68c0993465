/**
 * A stand-in for a GPU, around the bridge. It computes on the CPU, and is no GPU run: it sees nothing of CUDA's kernels.
 * It tags tensors as cuda:0, refuses what CUDA would refuse, records and replays graphs, and counts calls and copies.
 */
import { bridge } from "../../src/engine/tensor/bridge.js";
import { range } from "../../src/util/numbers.js";
import { flashOnCpu } from "./stand-in-flash.js";

const GPU = "cuda:0";
/** The operators that launch no kernel. A reshape that has to copy is missed. */
const VIEWS = /^(detach|expand|narrow|permute|reshape|slice|split_with_sizes|view)\b/;
const isTensor = (value) => typeof value?.handle === "number";
const tensorsIn = (args) => args.flat().filter(isTensor);

const settings = () => ({
  capability: 90,
  versions: [13_000, 13_000],
  available: 8e9,
  /** Lets flash attention take fp32, so that its results can be held to a tight tolerance. */
  takesFloat32: false,
  /** Gets each operator's name and arguments on the device, and whether it is being recorded. It may throw, or return other arguments. */
  fault: undefined,
  forgetsToReplay: false,
  counts: { calls: 0, kernels: 0, uploads: 0, reads: 0, captures: 0, replays: 0, flash: 0 },
});
export const standIn = { ...settings(), reset: () => Object.assign(standIn, settings()) };

const onGpu = new Set();
/** The tensors in which `expand` has given heads a stride of 0. */
const sharedHeads = new Set();
const names = new Map();
const graphs = new Map();
let [real, capture, isCaptureBroken, isOnSideStream] = [];

/** Calls the real bridge, and gives a tensor or a list of them. */
function raw(name, ...args) {
  if (!names.has(name)) names.set(name, real.findOperator(name));
  const result = real.callOperator(names.get(name), ...args);
  return Array.isArray(result) ? result.map((handle) => ({ handle })) : { handle: result };
}

/** Runs `work` with a caller whose results are freed afterwards, but for the one that it returns. */
function withTemporaries(work) {
  const made = [];
  const call = (...args) => made[made.push(raw(...args)) - 1];
  let result: unknown;
  try {
    result = work(call);
    return result;
  } finally {
    real.free(made.filter((tensor) => tensor !== result).map(({ handle }) => handle));
  }
}

function compute(name, args) {
  if (name === "_flash_attention_forward") {
    standIn.counts.flash++;
    return [withTemporaries((call) => flashOnCpu(call, real, standIn.takesFloat32, args))];
  }
  if (name === "mm.dtype") {
    const [a, b, dtype] = args;
    if (real.requiresGrad(a) || real.requiresGrad(b)) throw new Error("derivative for aten::mm is not implemented");
    if (real.dtype(a) !== real.dtype(b)) throw new Error("mm.dtype needs operands of one type");
    return withTemporaries((call) =>
      call("linear", call("to.dtype", a, dtype), call("permute", call("to.dtype", b, dtype), [1, 0])),
    );
  }
  if (name === "scaled_dot_product_attention") {
    const [q, k, v, mask] = args;
    if (mask && sharedHeads.has(k.handle) && sharedHeads.has(v.handle) && ![q, k, v].some(real.requiresGrad))
      throw new Error("before libtorch 2.14, heads that share their keys can read the wrong row of the mask");
  }
  // A GPU's fresh memory holds anything.
  if (name === "empty.memory_format") return raw("full", args[0], Number.NaN, ...args.slice(1));
  return raw(name, ...args);
}

function transfer(kind) {
  if (capture) {
    isCaptureBroken = true;
    throw new Error("operation not permitted when stream is capturing");
  }
  standIn.counts[kind]++;
}

function callOperator(id, ...given) {
  const name = names.get(id);
  const places = new Set(tensorsIn(given).map(({ handle }) => (onGpu.has(handle) ? GPU : "cpu")));
  const isCopy = name === "to.device" || name === "copy_";
  const asked = given.find((value) => value === "cpu" || String(value).startsWith("cuda"));
  const device = name === "copy_" ? (onGpu.has(given[0].handle) ? GPU : "cpu") : (asked ?? [...places][0] ?? "cpu");
  const moves = isCopy && [...places].some((place) => place !== device);
  if (device === "cpu" && !places.has(GPU)) return real.callOperator(id, ...given);
  if (places.size > 1 && !isCopy) throw new Error(`${name}: expected all tensors to be on the same device`);
  if (device !== GPU && device !== "cpu") throw new Error(`invalid device ${device}`);
  if (name.startsWith("grpo_ma::")) throw new Error(`${name} has no CUDA kernel`);
  if (moves) transfer(device === GPU ? "uploads" : "reads");
  standIn.counts.calls++;
  if (!VIEWS.test(name)) standIn.counts.kernels++;
  let args = (standIn.fault?.(name, given, capture !== undefined) ?? given).map((value) =>
    value === GPU ? "cpu" : value,
  );
  if (name === "to.device" && moves) args = [...args.slice(0, 4), true];

  // A capture computes nothing, so it must change no tensor.
  const results = [capture && /_(\.|$)/.test(name) ? raw("detach", args[0]) : compute(name, args)].flat();
  capture?.push({ name, args, results });
  if (device === GPU) for (const { handle } of results) onGpu.add(handle);
  if (name === "expand" && args[1].length === 4 && args[1][1] > 1) sharedHeads.add(results[0].handle);
  const handles = results.map(({ handle }) => handle);
  return handles.length === 1 ? handles[0] : handles;
}

/** Makes the recorded calls again. They read what they read then, and only tensors that were kept get the results. */
function replay(id) {
  standIn.counts.replays++;
  if (standIn.forgetsToReplay) return;
  if (!graphs.get(id)) throw new Error("an illegal memory access was encountered");
  const fresh = new Map();
  const current = (value) => (Array.isArray(value) ? value.map(current) : (fresh.get(value?.handle) ?? value));
  for (const { name, args, results } of graphs.get(id)) {
    for (const [i, tensor] of [compute(name, args.map(current))].flat().entries()) fresh.set(results[i].handle, tensor);
  }
  for (const [handle, tensor] of fresh) if (onGpu.has(handle)) real.free([raw("copy_", { handle }, tensor).handle]);
  real.free(Array.from(fresh.values(), ({ handle }) => handle));
}

export const standInGraphs = {
  useSideStream(on) {
    isOnSideStream = on;
  },
  beginCapture() {
    if (!isOnSideStream) throw new Error("CUDA graphs must be captured on a non-default stream");
    standIn.counts.captures++;
    [capture, isCaptureBroken] = [[], false];
    return range(graphs.size + 1).find((id) => !graphs.has(id));
  },
  endCapture(id) {
    graphs.set(id, capture);
    capture = undefined;
    if (isCaptureBroken) throw new Error("operation failed due to a previous error during capture");
  },
  replay,
  /** Releasing a graph frees the cuBLAS workspace that all the others use. */
  release(id) {
    graphs.delete(id);
    for (const other of graphs.keys()) graphs.set(other, undefined);
  },
};

/** Call it after the engine has started, and before the first operator. */
export function installStandIn() {
  real = { ...bridge() };
  Object.assign(bridge(), {
    findOperator(name) {
      const id = real.findOperator(name);
      names.set(id, name);
      return id;
    },
    callOperator,
    free(handles) {
      for (const handle of handles) for (const tagged of [onGpu, sharedHeads]) tagged.delete(handle);
      real.free(handles);
    },
    device: ({ handle }) => (onGpu.has(handle) ? GPU : "cpu"),
    toBytes(tensor) {
      if (onGpu.has(tensor.handle)) transfer("reads");
      return real.toBytes(tensor);
    },
    grad(leaf) {
      const handle = real.grad(leaf);
      if (onGpu.has(leaf.handle)) onGpu.add(handle);
      return handle;
    },
    backward(outputs, gradients) {
      if (gradients.some(({ handle }, i) => onGpu.has(handle) !== onGpu.has(outputs[i].handle))) {
        throw new Error("a gradient is on another device than its output");
      }
      real.backward(outputs, gradients);
    },
    seed: (_, seed) => real.seed("cpu", seed),
    loadCuda() {},
    cudaDevices: () => 1,
    cudaVersions: () => standIn.versions,
    useCuda: () => standIn.capability,
    cudaMemory: () => [80e9, 0, standIn.available],
  });
}
