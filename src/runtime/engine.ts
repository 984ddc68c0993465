import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { availableParallelism, totalmem } from "node:os";
import type { MachineSettings } from "../config/schema.js";
import { bridge, type NativeBridge, setBridge } from "../tensor/bridge.js";
import { blame, messageOf, must, UserError } from "../util/errors.js";
import type { Notify } from "../util/events.js";
import { compileBridge } from "./compile.js";
import { findLibtorch, type Libtorch } from "./libtorch.js";
import { rankEnvironment } from "./rank-environment.js";

/** Where and how a model computes. */
export interface Engine {
  device: string;
  dtype: "float32" | "bfloat16";
  /** Whether our CPU kernels stand in for stock operators. */
  kernels: boolean;
  /** In bytes. */
  memoryBudget: number;
}

let starting: Promise<Libtorch> | undefined;

/** The libtorch of an engine that has been started. */
export function loadedLibtorch(): Promise<Libtorch> {
  return must(starting);
}

async function load(cuda: boolean, localSize: number, notify: Notify): Promise<Libtorch> {
  if (process.platform !== "linux") throw new UserError("grpo-ma runs models on Linux only. On Windows, use WSL 2.");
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

function chooseDevice(wanted: string, hasGpu: boolean, localRank: number, notify: Notify): string {
  if (wanted === "cpu" || (wanted === "auto" && !hasGpu)) return "cpu";
  const index = Number(wanted.split(":")[1] ?? localRank);
  try {
    if (!hasGpu) throw new Error("this machine has no NVIDIA driver");
    bridge().loadCuda();
    if (index >= bridge().cudaDevices()) throw new Error(`CUDA sees ${bridge().cudaDevices()} devices`);
    return `cuda:${index}`;
  } catch (error) {
    if (wanted !== "auto") throw new UserError(`--device ${wanted} is not available: ${messageOf(error)}.`);
    if (localRank > 0 && bridge().cudaDevices() > 0) {
      throw new UserError(
        `Each rank needs a GPU of its own, but ${messageOf(error)}. Start fewer, or use --device cpu.`,
      );
    }
    notify({ type: "warning", message: `Using the CPU, since the GPU is not available: ${messageOf(error)}.` });
    return "cpu";
  }
}

function deviceMemory(device: string, localSize: number): number {
  if (device !== "cpu") return bridge().cudaMemory(Number(device.split(":")[1]))[0];
  return Math.min(totalmem(), process.constrainedMemory() || Infinity) / localSize;
}

/** Sets the engine up if this is its first use, and loads it once for the process. */
export async function startEngine(settings: MachineSettings, notify: Notify): Promise<Engine> {
  const hasGpu = existsSync("/dev/nvidiactl") || existsSync("/usr/lib/wsl/lib/libcuda.so");
  const place = rankEnvironment() ?? { localRank: 0, localSize: 1 };
  starting ??= load(hasGpu && settings.device !== "cpu", place.localSize, notify).catch((error: unknown) => {
    starting = undefined;
    throw error;
  });
  await starting;
  const device = chooseDevice(settings.device, hasGpu, place.localRank, notify);
  if (settings.threads) bridge().setThreads(settings.threads);
  if ((settings.threads ?? 0) * place.localSize > availableParallelism()) {
    const threads = place.localSize > 1 ? `--threads for ${place.localSize} ranks` : "--threads";
    notify({
      type: "warning",
      message: `${threads} is above the ${availableParallelism()} cores here, which is slow.`,
    });
  }
  const dtype = settings.dtype !== "auto" ? settings.dtype : device === "cpu" ? "float32" : "bfloat16";
  const hasKernels = process.env.GRPO_MA_KERNELS !== "0" && bridge().findOperator("grpo_ma::linear") >= 0;
  return {
    device,
    dtype,
    kernels: hasKernels && device === "cpu" && dtype === "float32",
    memoryBudget: settings.memoryGb ? settings.memoryGb * 1e9 : 0.8 * deviceMemory(device, place.localSize),
  };
}
