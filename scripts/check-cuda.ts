/**
 * Builds the native modules against a CUDA build of PyTorch, loads them, and asks the dispatcher about our operators.
 * It needs no GPU and runs no CUDA kernel. LIBTORCH names the build; without it, that of scripts/peers.sh is used.
 */
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { constants } from "node:os";
import { compileBridge, compileCollectives, compileGraphs } from "../dist/engine/runtime/compile.js";
import type { Engine } from "../dist/engine/runtime/engine.js";
import { findLibtorch } from "../dist/engine/runtime/libtorch.js";
import { bridge, type NativeBridge, setBridge } from "../dist/engine/tensor/bridge.js";
import { CUDA_ONLY, OPERATORS } from "../dist/engine/tensor/operators.js";
import { Owner } from "../dist/engine/tensor/scope.js";
import type { Tensor } from "../dist/engine/tensor/tensor.js";
import { randomModel } from "../dist/model/random-model.js";
import { microBatches } from "../dist/policy/micro-batches.js";
import { logProbsOf } from "../dist/policy/passes.js";
import { sampleTrees } from "../dist/rollout/local-sampler.js";
import { messageOf, must } from "../dist/util/errors.js";
import type { Notify } from "../dist/util/events.js";
import { range } from "../dist/util/numbers.js";

const FLASH = "_flash_attention_forward";
const notify: Notify = (event) => "message" in event && console.error(event.message);
const output = (program: string, ...args: string[]): string => execFileSync(program, args, { encoding: "utf8" }).trim();

/** Node binds symbols lazily, so a missing one would otherwise show only when it is called on a GPU. */
function load<T>(path: string): T {
  const module = { exports: {} };
  process.dlopen(module, path, constants.dlopen.RTLD_NOW);
  return module.exports as T;
}

function errorOf(work: () => unknown): string {
  try {
    work();
  } catch (error) {
    return messageOf(error);
  }
  return "";
}

const withoutKernel = (names: readonly string[]): string[] =>
  names.filter((name) => bridge().findOperator(name) < 0 || !bridge().hasCudaKernel(bridge().findOperator(name)));

/** The names of an operator's arguments. The bridge quotes the schema when it refuses a call. */
function argumentNames(operator: number): string[] {
  const [, list = ""] = errorOf(() => bridge().callOperator(operator)).match(/\((.*)\) ->/) ?? [];
  return list.split(", ").flatMap((argument) => argument.match(/ (\w+)/)?.[1] ?? []);
}

/** Runs `work` up to its first flash call, and gives that call's arguments under the schema's names for their places. */
async function flashCallOf(work: () => unknown): Promise<Record<string, unknown>> {
  const { callOperator, findOperator } = bridge();
  const flash = findOperator(FLASH);
  const names = argumentNames(flash);
  let named: Record<string, unknown> = {};
  const described = (value: unknown): unknown => {
    if (!(value instanceof Object)) return value ?? null;
    const { dtype, shape } = value as Tensor;
    return dtype === "int32" ? { shape, ints: [...new Int32Array(bridge().toBytes(value as Tensor))] } : { shape };
  };
  bridge().callOperator = (operator, ...args) => {
    if (flashIds.has(operator)) named = Object.fromEntries(args.map((value, i) => [names[i], described(value)]));
    return callOperator(operator, ...args);
  };
  // The schema takes the types, and only then does the dispatcher find that the tensors are on the CPU.
  await assert.rejects(
    async () => work(),
    /Could not run 'aten::_flash_attention_forward' with arguments from the 'CPU'/,
  );
  bridge().callOperator = callOperator;
  return named;
}

function assertHolds(actual: Record<string, unknown>, wanted: Record<string, unknown>): void {
  const others = Object.fromEntries(Object.keys(actual).map((name) => [name, null]));
  assert.deepEqual(actual, { ...others, dropout_p: 0, is_causal: true, return_debug_mask: false, ...wanted });
}

const ints = (...values: number[]): object => ({ shape: [values.length], ints: values });

async function checkFlash(flash: Engine["flash"]): Promise<void> {
  using owner = new Owner();
  const engine: Engine = { device: "cpu", dtype: "bfloat16", kernels: false, memoryBudget: 1e9, flash };
  const model = randomModel(engine, { kvHeads: 1, headDim: 8 }, owner);
  const heads = (query: number, ...keys: number[]): object => ({
    query: { shape: [query, 2, 8] },
    key: { shape: [...keys, 1, 8] },
    value: { shape: [...keys, 1, 8] },
  });

  // A prompt of 5 tokens with two children, of which 2 and 3 tokens are read.
  const terms = [3, 4].map((count) => ({
    tokens: [...range(5), ...range(count, 10 * count)],
    positions: range(count, 5),
  }));
  const batch = must(microBatches([terms], { most: 99, enough: 99 })[0]);
  const training = await flashCallOf(() => logProbsOf(model, batch, 1));
  // The prompt and the first child are one sequence. The second child's 3 queries see 8 keys.
  assertHolds(training, { ...heads(10, 15), cum_seq_q: ints(0, 7, 10), cum_seq_k: ints(0, 7, 15), max_q: 7, max_k: 8 });

  const chat = { tokenizer: { encode: () => [], decode: () => "" }, stopIds: [], bannedIds: [] };
  const sampling = { model, chat, memory: { cachedTokens: 0, rows: 0, prefillTokens: 99 } };
  const request = { tokens: range(7), started: "", stages: [{ branches: 1, limit: 2 }], key: [] };
  const prefill = await flashCallOf(() => sampleTrees({ ...sampling, temperature: 1, topK: 0, topP: 1 }, [request]));
  // The prompt has the page after the scratch page. The cache's size is the sampler's matter.
  const [size = 0] = (prefill.key as Tensor).shape;
  const cache =
    flash === "pages"
      ? { ...heads(7, size, 256), cum_seq_k: ints(0, 7), block_table: { shape: [1, 1], ints: [1] } }
      : { ...heads(7, size), cum_seq_k: ints(256, 0) };
  assertHolds(prefill, { ...cache, cum_seq_q: ints(0, 7), max_q: 7, max_k: 256, seqused_k: ints(7) });
}

process.env.LIBTORCH ||= output(
  output("bash", "scripts/peers.sh"),
  "-c",
  "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])",
);
const torch = await findLibtorch(true, notify);
const native = load<NativeBridge>(await compileBridge(torch, notify));
const flashIds = new Set<number>();
setBridge({
  ...native,
  findOperator(name, overload) {
    const id = native.findOperator(name, overload);
    if (name === `aten::${FLASH}`) flashIds.add(id);
    return id;
  },
});

// Before CUDA's library is loaded its kernels must be missed, or the question below would prove nothing.
assert.deepEqual(withoutKernel(CUDA_ONLY), CUDA_ONLY);
bridge().loadCuda();
assert.doesNotMatch(
  errorOf(() => bridge().seed("cuda:0", 0)),
  /ATen_cuda/,
  "libtorch has not noticed its CUDA library",
);
const graphs = load<object>(await compileGraphs(torch, notify));
const collectives = load<object>(await compileCollectives(torch, true, notify));
assert("beginCapture" in graphs && "joinNccl" in collectives);
console.log(
  `libtorch ${torch.version}: the bridge, the graphs and the NCCL collectives build, and every symbol binds.`,
);

// Our own kernels are for the CPU alone.
const onGpu = [...OPERATORS].filter((name) => !name.startsWith("grpo_ma::"));
assert.deepEqual(withoutKernel(onGpu), [], "these operators have no CUDA kernel");
console.log(`Each of the ${onGpu.length} operators that a GPU would run has a CUDA kernel, or is made of others.`);

const takesPages = argumentNames(bridge().findOperator(FLASH)).includes("block_table");
assert.equal(
  takesPages,
  !torch.version.startsWith("2.11."),
  "the engine would choose the wrong form of flash attention",
);
await checkFlash("stretches");
if (takesPages) await checkFlash("pages");
console.log("The schema of flash attention takes our arguments, each under its right name. No CUDA kernel was run.");
