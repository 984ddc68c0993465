/** Detects a GPU without starting the engine, and loads the module for CUDA graphs. */
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import type { Notify } from "../../util/events.js";
import { compileGraphs } from "./compile.js";
import type { Libtorch } from "./libtorch.js";

/** The functions of native/cuda. Between the beginning and the end of a capture, calls are recorded and not run. */
export interface Graphs {
  useSideStream(on: boolean): void;
  /** Returns the graph's number. It may share its working memory with an earlier graph that never runs beside it. */
  beginCapture(sharesWith?: number): number;
  endCapture(graph: number): void;
  replay(graph: number): void;
  release(graph: number): void;
}

/** A host with no display makes the driver's device files only when a program first asks for a GPU, as nvidia-smi does. */
function driverListsGpu(): boolean {
  const { status, stdout } = spawnSync("nvidia-smi", ["-L"], { encoding: "utf8", timeout: 60_000 });
  return status === 0 && /^GPU \d/m.test(stdout);
}

/** Whether an NVIDIA driver is present, and the user has not hidden every GPU. */
export function hasGpu(): boolean {
  const isHidden = ["", "-1"].includes(process.env.CUDA_VISIBLE_DEVICES ?? "all");
  return !isHidden && (existsSync("/dev/nvidiactl") || existsSync("/usr/lib/wsl/lib/libcuda.so") || driverListsGpu());
}

export async function loadGraphs(torch: Libtorch, notify: Notify): Promise<Graphs> {
  return createRequire(import.meta.url)(await compileGraphs(torch, notify)) as Graphs;
}
