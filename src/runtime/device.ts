/** Chooses the device, and makes it ready. */
import { totalmem } from "node:os";
import { bridge } from "../tensor/bridge.js";
import { messageOf, UserError } from "../util/errors.js";
import { hasGpu } from "./cuda.js";

export interface Device {
  /** cpu, or cuda:N. */
  name: string;
  /** What this process can count on, in bytes. */
  memory: number;
  /** Whether it has bf16 arithmetic and flash attention: from compute capability 8.0. */
  isAmpereOrLater: boolean;
}

const CPU_INSTEAD = "To train on the CPU, pass --device cpu.";
/** The first NVIDIA driver of each major version of CUDA. */
const DRIVERS: Record<number, number> = { 12: 525, 13: 580 };

const versionText = (version: number): string => `${Math.floor(version / 1000)}.${Math.floor((version % 1000) / 10)}`;

function openGpu(index: number): Device {
  if (!hasGpu()) throw new Error("this machine has no NVIDIA driver, or CUDA_VISIBLE_DEVICES hides its GPUs");
  bridge().loadCuda();
  const [driver, runtime] = bridge().cudaVersions();
  const major = Math.floor(runtime / 1000);
  if (Math.floor(driver / 1000) < major) {
    throw new Error(
      `the NVIDIA driver runs CUDA ${versionText(driver)}, and libtorch needs ${major}. Install driver ` +
        `${DRIVERS[major] ?? `for CUDA ${major}`} or later, or set LIBTORCH to a PyTorch that was built for your CUDA`,
    );
  }
  const count = bridge().cudaDevices();
  if (index >= count) throw new Error(`CUDA sees ${count} GPUs, and each rank needs its own. Check nvidia-smi`);
  // NCCL's default ends the process on a fault, before the run can save. This makes it an error that is thrown.
  process.env.TORCH_NCCL_ASYNC_ERROR_HANDLING ??= "2";
  const capability = bridge().useCuda(index);
  const [, , available] = bridge().cudaMemory(index);
  return { name: `cuda:${index}`, memory: available, isAmpereOrLater: capability >= 80 };
}

/** A GPU that is there but cannot be used is an error, since the CPU would be a hundred times slower. */
export function openDevice(wanted: string, { localRank, localSize }: { localRank: number; localSize: number }): Device {
  if (wanted === "cpu" || (wanted === "auto" && !hasGpu())) {
    const memory = Math.min(totalmem(), process.constrainedMemory() || Infinity) / localSize;
    return { name: "cpu", memory, isAmpereOrLater: false };
  }
  try {
    return openGpu(Number(wanted.split(":")[1] ?? localRank));
  } catch (error) {
    const subject = wanted === "auto" ? "This machine's GPU" : `--device ${wanted}`;
    throw new UserError(`${subject} is not available: ${messageOf(error)}. ${CPU_INSTEAD}`, { cause: error });
  }
}
