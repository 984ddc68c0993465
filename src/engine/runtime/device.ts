/** Chooses the device, and makes it ready. */
import { release, totalmem } from "node:os";
import { phraseOf, UserError } from "../../util/errors.js";
import { option, phrase } from "../../util/phrase.js";
import { bridge } from "../tensor/bridge.js";
import { hasGpu } from "./cuda.js";

export interface Device {
  /** cpu, or cuda:N. */
  name: string;
  /** The bytes of the device's memory that this process can count on. */
  memory: number;
  /** Whether the device has bf16 arithmetic and flash attention, which begin with compute capability 8.0. */
  isAmpereOrLater: boolean;
}

/** The engine has started, but the device that was asked for cannot be used. */
export class DeviceUnusable extends UserError {}

const CPU_INSTEAD = phrase`To train on the CPU, pass ${option("device", "cpu")}.`;
/** The first NVIDIA driver of each major version of CUDA. */
const DRIVERS: Record<number, number> = { 12: 525, 13: 580 };
/** CUDA 13 needs compute capability 7.5 (Turing) or later, which a V100 or a P100 does not have. */
const OLDEST_FOR_CUDA_13 = 75;

const versionText = (version: number): string => `${Math.floor(version / 1000)}.${Math.floor((version % 1000) / 10)}`;

export function cudaVersionsText(): string {
  const [driver, runtime] = bridge().cudaVersions().map(versionText);
  return `CUDA ${driver} in the driver and ${runtime} in libtorch`;
}

/** The first device that this process opened. */
let first: "cpu" | "cuda" | undefined;

/** Sets the variables that libtorch reads when it starts CUDA and NCCL. */
function configureCuda(): void {
  const { env } = process;
  // With this value a fault in NCCL is thrown, so that the run can save. torchrun always exports 1, which ends the process.
  env.TORCH_NCCL_ASYNC_ERROR_HANDLING = "2";
  // The sampler's cache, in one huge block, takes turns with a pass's many small ones. In fixed segments, one small block
  // that stays would pin the cache's memory and leave no room for the next cache. WSL is left to libtorch's default.
  if (env.PYTORCH_ALLOC_CONF === undefined && !/microsoft/i.test(release()))
    env.PYTORCH_CUDA_ALLOC_CONF ??= "expandable_segments:True";
}

function loadCuda(): [driver: number, runtime: number] {
  first ??= "cuda";
  configureCuda();
  try {
    bridge().loadCuda();
    return bridge().cudaVersions();
  } catch (error) {
    if (first === "cuda") throw error;
    // The process has loaded the CPU's libtorch, or one that has already looked for CUDA and will not look again.
    throw new Error("this process has started the engine for the CPU. Use the GPU first, or in a new process");
  }
}

function openGpu(index: number): Device {
  if (!hasGpu()) throw new Error("this machine has no NVIDIA driver, or CUDA_VISIBLE_DEVICES hides its GPUs");
  const [driver, runtime] = loadCuda();
  const major = Math.floor(runtime / 1000);
  if (Math.floor(driver / 1000) < major) {
    throw new Error(
      `the NVIDIA driver runs CUDA ${versionText(driver)}, and libtorch needs ${major}. Install driver ` +
        `${DRIVERS[major] ?? `for CUDA ${major}`} or later, or set LIBTORCH to a PyTorch that was built for your CUDA`,
    );
  }
  const count = bridge().cudaDevices();
  if (index >= count) throw new Error(`CUDA sees ${count} GPUs, and each rank needs its own. Check nvidia-smi`);
  const capability = bridge().useCuda(index);
  if (major >= 13 && capability < OLDEST_FOR_CUDA_13) {
    throw new Error(
      `CUDA ${major} has no kernels for compute capability ${(capability / 10).toFixed(1)}. ` +
        "Set LIBTORCH to a PyTorch that was built for CUDA 12.6",
    );
  }
  const [, , available] = bridge().cudaMemory(index);
  return { name: `cuda:${index}`, memory: available, isAmpereOrLater: capability >= 80 };
}

/** A GPU that is there but cannot be used is an error, since the CPU would be a hundred times slower. */
export function openDevice(wanted: string, { localRank, localSize }: { localRank: number; localSize: number }): Device {
  if (wanted === "cpu" || (wanted === "auto" && !hasGpu())) {
    first ??= "cpu";
    const memory = Math.min(totalmem(), process.constrainedMemory() || Infinity) / localSize;
    return { name: "cpu", memory, isAmpereOrLater: false };
  }
  try {
    return openGpu(Number(wanted.split(":")[1] ?? localRank));
  } catch (error) {
    const subject = wanted === "auto" ? "This machine's GPU" : option("device", wanted);
    throw new DeviceUnusable(phrase`${subject} is not available: ${phraseOf(error)}. ${CPU_INSTEAD}`, { cause: error });
  }
}
