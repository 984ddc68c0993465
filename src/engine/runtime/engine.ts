import { createRequire } from "node:module";
import { availableParallelism } from "node:os";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import type { MachineSettings } from "../../config/schema.js";
import { FAST_PATHS } from "../../config/settings/machine-settings.js";
import { blame, messageOf, must, phraseOf, UserError } from "../../util/errors.js";
import type { Notify } from "../../util/events.js";
import { warning } from "../../util/events.js";
import { option, phrase } from "../../util/phrase.js";
import { bridge, type NativeBridge, setBridge } from "../tensor/bridge.js";
import { compileBridge } from "./compile.js";
import { type Graphs, hasGpu, loadGraphs } from "./cuda.js";
import { openDevice } from "./device.js";
import { findLibtorch, type Libtorch } from "./libtorch.js";
import { hasBf16Instructions } from "./platform.js";
import { rankEnvironment } from "./rank-environment.js";

/** The faster alternatives to stock operators that a GPU may use. */
export interface FastPaths {
  /** Flash attention, which reads the cache through a page table, or before libtorch 2.12 as one stretch a sequence. */
  flash?: "pages" | "stretches";
  graphs?: Graphs;
  /** A product of bf16 matrices with an fp32 result. */
  wideProduct?: boolean;
}

/** Whether a value of the setting `fastPaths` allows this one. */
export function allowsPath(allowed: string | undefined, path: keyof FastPaths): boolean {
  return allowed?.includes(FAST_PATHS[path]) ?? true;
}

/** Where and how a model computes. */
export interface Engine extends FastPaths {
  device: string;
  dtype: "float32" | "bfloat16";
  /** Whether our CPU kernels stand in for stock operators. */
  kernels: boolean;
  /**
   * What is in bf16 when the kernels are asked for it, while activations stay in fp32: the frozen matrices, and also the
   * large products with them if the processor has instructions for that.
   */
  bf16?: "weights" | "products";
  /** The most bytes to use: of the process's resident memory on a CPU, and of the device's memory on a GPU. */
  memoryBudget: number;
  /** The resident memory that the process had when this engine started, with its rows, tokenizers and rewards. */
  startBytes?: number;
}

/** The type whose rounding the engine's results have. */
export const arithmeticOf = ({ dtype, bf16 }: Engine): Engine["dtype"] => (bf16 === "products" ? "bfloat16" : dtype);

/** The part of a CPU's budget that tensors leave free, for what JavaScript's heap and buffers add during a run. */
export const HEAP_GROWTH_BYTES = 0.08e9;

let starting: Promise<Libtorch> | undefined;

/** Returns the libtorch of the engine, which must have been started. */
export function loadedLibtorch(): Promise<Libtorch> {
  return must(starting);
}

async function load(cuda: boolean, localSize: number, notify: Notify): Promise<Libtorch> {
  const torch = await findLibtorch(cuda, notify);
  const path = await compileBridge(torch, notify);
  setBridge(
    blame(`Cannot load the engine with ${torch.folder}`, () => createRequire(import.meta.url)(path) as NativeBridge),
  );
  if (localSize > 1 && !process.env.OMP_NUM_THREADS) {
    const cores = Math.min(bridge().threads(), availableParallelism());
    bridge().setThreads(Math.max(1, Math.floor(cores / localSize)));
  }
  return torch;
}

/** Returns the fast paths that a GPU should have and may use. `withProvenPaths` checks them before they are used. */
async function fastPathsOf(torch: Libtorch, allowed: string | undefined, notify: Notify): Promise<FastPaths> {
  const paths: FastPaths = { wideProduct: allowsPath(allowed, "wideProduct") };
  if (allowsPath(allowed, "flash")) paths.flash = torch.version.startsWith("2.11.") ? "stretches" : "pages";
  try {
    if (allowsPath(allowed, "graphs")) paths.graphs = await loadGraphs(torch, notify);
  } catch (error) {
    notify(warning(phrase`Decoding without CUDA graphs, which is slower. ${phraseOf(error)}`));
  }
  return paths;
}

/** Whether an error says that libtorch's allocator, or a library below it, is out of memory. */
export function isOutOfMemory(error: unknown): boolean {
  return (
    /out of memory|can't allocate memory|bad_alloc|ALLOC_FAILED/i.test(messageOf(error)) &&
    !(error instanceof UserError)
  );
}

/** Measures the process. Where its size matters to the budget, the garbage of earlier runs is collected first. */
function residentBytes(budget: number): number {
  if (process.memoryUsage.rss() > budget / 20) {
    setFlagsFromString("--expose-gc");
    runInNewContext("gc")();
    bridge().releaseMemory();
  }
  return process.memoryUsage.rss();
}

/** Sets the engine up if this is its first use, and loads it once for the process. */
export async function startEngine(settings: MachineSettings, notify: Notify): Promise<Engine> {
  const place = rankEnvironment() ?? { localRank: 0, localSize: 1 };
  starting ??= load(settings.device !== "cpu" && hasGpu(), place.localSize, notify).catch((error: unknown) => {
    starting = undefined;
    throw error;
  });
  const torch = await starting;
  const device = openDevice(settings.device, place);
  if (settings.threads) bridge().setThreads(settings.threads);
  if ((settings.threads ?? 0) * place.localSize > availableParallelism()) {
    const threads = place.localSize > 1 ? phrase`${option("threads")} for ${place.localSize} ranks` : option("threads");
    notify(warning(phrase`${threads} is above the ${availableParallelism()} cores here, which is slow.`));
  }
  const dtype = settings.dtype !== "auto" ? settings.dtype : device.isAmpereOrLater ? "bfloat16" : "float32";
  const memoryBudget = settings.memoryGb ? settings.memoryGb * 1e9 : 0.8 * device.memory;
  const residentLimit = device.name === "cpu" ? memoryBudget - HEAP_GROWTH_BYTES : Infinity;
  bridge().setResidentLimit(Math.floor(Math.min(residentLimit, Number.MAX_SAFE_INTEGER)));

  const hasKernels = process.env.GRPO_MA_KERNELS !== "0" && bridge().findOperator("grpo_ma::linear") >= 0;
  const kernels = hasKernels && device.name === "cpu";
  return {
    device: device.name,
    dtype: kernels ? "float32" : dtype,
    kernels,
    ...(kernels && dtype === "bfloat16" && { bf16: hasBf16Instructions() ? "products" : "weights" }),
    memoryBudget,
    startBytes: residentBytes(memoryBudget),
    ...(device.isAmpereOrLater && dtype === "bfloat16" && (await fastPathsOf(torch, settings.fastPaths, notify))),
  };
}
