import { OPERATORS } from "./operators.js";

export type DType =
  "float32" | "float64" | "float16" | "bfloat16" | "int32" | "int64" | "bool" | "uint8" | "int8" | "float8_e4m3fn";

export interface Handle {
  readonly handle: number;
}

/** The functions of native/bridge. Those that make tensors return their handles. */
export interface Bridge {
  /** Returns an operator's number, or −1 if libtorch lacks it or operators.ts does not list it. */
  findOperator(name: string): number;
  callOperator(operator: number, ...args: unknown[]): number | number[];
  /**
   * Runs `work`, and returns the number of a tape of its operator calls. That is −1 if the work did more than call
   * operators with autograd off.
   */
  record(input: Handle, work: () => Handle): number;
  /** Makes a tape's calls again, on another input of the same shape. */
  replay(tape: number, input: Handle): number;
  releaseTape(tape: number): void;
  fromBytes(bytes: ArrayBufferView, shape: readonly number[], dtype: DType): number;
  toBytes(tensor: Handle): ArrayBuffer;
  free(handles: number[]): void;
  liveTensors(): number;
  /** Hands freed heap memory back to the system. */
  releaseMemory(): void;
  /** From now on, freed heap memory goes back to the system before a new tensor would take the process over `bytes`. */
  setResidentLimit(bytes: number): void;
  shape(tensor: Handle): number[];
  dtype(tensor: Handle): DType;
  device(tensor: Handle): string;
  requiresGrad(tensor: Handle): boolean;
  trackGrad(tensor: Handle): void;
  grad(tensor: Handle): number;
  backward(outputs: Handle[], gradients: Handle[]): void;
  /** Turns autograd on or off, and returns whether it was on. */
  setGradMode(enabled: boolean): boolean;
  seed(device: string, seed: number): void;
  threads(): number;
  setThreads(count: number): void;
  loadCuda(): void;
  cudaDevices(): number;
  /** Returns each version as 1000 × major + 10 × minor. */
  cudaVersions(): [driver: number, runtime: number];
  /** Makes `device` this thread's GPU, and returns its compute capability as 10 × major + minor. */
  useCuda(device: number): number;
  /** Returns a GPU's memory in bytes. `available` is what no other process holds. */
  cudaMemory(device: number): [total: number, peak: number, available: number];
  /** Whether an operator would run on CUDA tensors. */
  hasCudaKernel(operator: number): boolean;
}

let loaded: Bridge | undefined;

export type NativeBridge = Omit<Bridge, "findOperator"> & { findOperator(name: string, overload: string): number };

export function setBridge(native: NativeBridge): void {
  const findOperator = (name: string): number => {
    if (!OPERATORS.has(name)) return -1;
    const [base = "", overload = ""] = name.split(".");
    return native.findOperator(base.includes("::") ? base : `aten::${base}`, overload);
  };
  loaded = { ...native, findOperator };
}

export function bridge(): Bridge {
  if (!loaded) throw new Error("The engine has not been started.");
  return loaded;
}
