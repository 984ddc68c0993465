/** Importing this puts the stand-in around the bridge. For commands to find it, a test file also mocks src/engine/runtime/cuda.js. */
import { beforeEach } from "vitest";
import { startEngine } from "../../src/engine/runtime/engine.js";
import { findLibtorch } from "../../src/engine/runtime/libtorch.js";
import { silent } from "../../src/util/events.js";
import { installStandIn, standIn, standInGraphs } from "./stand-in.js";

process.env.LIBTORCH = (await findLibtorch(false, silent)).folder;
export const cpu = await startEngine({ device: "cpu", dtype: "float32" }, silent);
installStandIn();
beforeEach(() => void standIn.reset());

const plain = { ...cpu, device: "cuda:0", kernels: false };
/** These engines compute on the stand-in in fp32, for which a test must set `standIn.takesFloat32`. */
export const GPU_ENGINES = [
  ["the plain path", plain],
  ["flash attention with pages and graphs", { ...plain, flash: "pages", graphs: standInGraphs, wideProduct: true }],
  ["flash attention with stretches", { ...plain, flash: "stretches", graphs: standInGraphs }],
];

export const oneStep = { maxSteps: 1, maxGradNorm: 0, loraR: 2 };
