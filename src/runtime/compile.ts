/** Builds native/ against a libtorch, into a cache folder named after everything that goes into it. */
import { createHash } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { messageOf, UserError } from "../util/errors.js";
import type { Notify } from "../util/events.js";
import { writeText } from "../util/files.js";
import { cachedFolder, isFolder } from "../util/folders.js";
import type { Libtorch } from "./libtorch.js";
import { engineCache, runTool, toolWorks } from "./tools.js";

const NATIVE = fileURLToPath(new URL("../../native", import.meta.url));
const COMMON = ["-std=c++20", "-fPIC", "-fopenmp", "-fvisibility=hidden", "-w", "-Wfatal-errors"];
const GLUE = ["-O1", "-DNAPI_VERSION=8", "-DNAPI_CPP_EXCEPTIONS"];
const KERNEL = ["-O3", "-fno-math-errno", "-ffp-contract=fast"];
/** The kernels are compiled once for each, and chosen at run time. Every 64-bit Arm has NEON. */
const INSTRUCTION_SETS: Record<string, string[][]> = {
  x64: [
    ["-mavx2", "-mfma"],
    ["-mavx512f", "-mfma"],
  ],
  arm64: [[]],
};
const NEEDS = "It needs C++20 and OpenMP: install g++ 12 or later and set CXX to it.";

function compiler(): string {
  return process.env.CXX || "c++";
}

async function requireCompiler(): Promise<void> {
  if (await toolWorks(compiler(), ["--version"])) return;
  throw new UserError(
    `The engine is built once with a C++20 compiler, but "${compiler()}" does not run. ` +
      "Install g++ 12 or later (apt install g++), or set CXX to a compiler.",
  );
}

/** A Node-API module. Its files are relative to native/. */
interface Module {
  name: string;
  /** What messages call it. */
  title: string;
  files: string[];
  flags: string[];
  libraries: string[];
  /** Headers that libtorch's own include, and that can be empty. */
  blanks: string[];
  needs: string;
}

async function build(torch: Libtorch, module: Module, folder: string): Promise<void> {
  const require = createRequire(import.meta.url);
  const scratch = join(folder, "scratch");
  const includes = [
    scratch,
    join(torch.folder, "include"),
    join(dirname(require.resolve("node-api-headers")), "include"),
    dirname(require.resolve("node-addon-api")),
  ].map((path) => `-I${path}`);
  mkdirSync(scratch);
  for (const header of module.blanks) writeText(join(scratch, header), "");
  const sources = module.files.filter((file) => file.endsWith(".cpp"));
  const isKernel = (source: string): boolean => source.startsWith("kernels/");
  // The linker keeps the first copy of an inline function, which must be one that any processor can run.
  const units = [
    ...sources
      .filter((source) => !isKernel(source))
      .map((source) => ({ source, flags: [...GLUE, ...includes, ...module.flags] })),
    ...sources
      .filter(isKernel)
      .flatMap((source) =>
        (INSTRUCTION_SETS[process.arch] ?? []).map((set) => ({ source, flags: [...KERNEL, ...set] })),
      ),
  ];
  const objects = await Promise.all(
    units.map(async ({ source, flags }, i) => {
      await runTool(compiler(), [...COMMON, ...flags, "-c", join(NATIVE, source), "-o", join(scratch, `${i}.o`)]);
      return join(scratch, `${i}.o`);
    }),
  );
  const lib = join(torch.folder, "lib");
  const libraries = [`-L${lib}`, "-Xlinker", "-rpath", "-Xlinker", lib, ...module.libraries, "-ltorch_cpu", "-lc10"];
  const output = join(folder, `${module.name}.node`);
  await runTool(compiler(), ["-shared", "-fopenmp", ...objects, ...libraries, "-o", output]);
  rmSync(scratch, { recursive: true });
}

/** Returns the path of the module. */
async function compile(torch: Libtorch, module: Module, notify: Notify): Promise<string> {
  const digest = createHash("sha256").update(
    JSON.stringify([torch, process.arch, COMMON, GLUE, KERNEL, INSTRUCTION_SETS, module.flags]),
  );
  for (const file of module.files) digest.update(readFileSync(join(NATIVE, file)));
  const folder = resolve(engineCache(), `${module.name}-${digest.digest("hex").slice(0, 16)}`);
  await cachedFolder(folder, notify, async (target) => {
    await requireCompiler();
    notify({ type: "note", message: `Compiling ${module.title}, once (about a minute).` });
    await build(torch, module, target).catch((error: unknown) => {
      throw new UserError(`"${compiler()}" could not build ${module.title}. ${module.needs}\n${messageOf(error)}`);
    });
  });
  return join(folder, `${module.name}.node`);
}

function nativeFiles(pattern: RegExp): string[] {
  return readdirSync(NATIVE, { recursive: true, encoding: "utf8" })
    .filter((file) => /\.(cpp|h)$/.test(file) && pattern.test(file))
    .sort();
}

export function compileBridge(torch: Libtorch, notify: Notify): Promise<string> {
  const module = {
    name: "bridge",
    title: "the bridge to libtorch",
    files: nativeFiles(process.arch in INSTRUCTION_SETS ? /^(?!distributed\/|cuda\/)/ : /^bridge\//),
    flags: [],
    libraries: ["-ldl"],
    blanks: [],
    needs: NEEDS,
  };
  return compile(torch, module, notify);
}

const GLOO_HEADERS = ["algorithm", "common/error", "context", "rendezvous/store", "transport/device"];
/** All that CUDA's headers need of <nv/target>, which is in no wheel that torch installs: code for the host. */
const HOST_TARGET = "-DNV_IF_ELSE_TARGET(target,device,...)=__VA_ARGS__";

/** pip puts CUDA's and NCCL's headers beside torch. NVIDIA's wheels leave out crt/, which Triton's has. */
function cudaIncludes(torch: Libtorch): string[] {
  const nvidia = resolve(torch.folder, "../nvidia");
  const wheels = isFolder(nvidia) ? readdirSync(nvidia).sort() : [];
  return [
    ...wheels.map((wheel) => join(nvidia, wheel, "include")),
    resolve(torch.folder, "../triton/backends/nvidia/include"),
    resolve(process.env.CUDA_HOME || "/usr/local/cuda", "include"),
  ].map((path) => `-I${path}`);
}

export function compileCollectives(torch: Libtorch, nccl: boolean, notify: Notify): Promise<string> {
  const module = {
    name: "collectives",
    title: "the collectives for several ranks",
    files: nativeFiles(/^distributed\/|^bridge\/values/),
    flags: [
      "-DUSE_DISTRIBUTED",
      "-DUSE_C10D_GLOO",
      `-I${join(torch.folder, "include/torch/csrc/api/include")}`,
      ...(nccl ? ["-DUSE_C10D_NCCL", HOST_TARGET, ...cudaIncludes(torch)] : []),
    ],
    libraries: nccl ? ["-ltorch_cuda", "-lc10_cuda"] : [],
    blanks: [...GLOO_HEADERS.map((name) => `gloo/${name}.h`), "nv/target"],
    needs: nccl ? `${NEEDS} With your own LIBTORCH, set CUDA_HOME to a CUDA that has nccl.h.` : NEEDS,
  };
  return compile(torch, module, notify);
}

export function compileGraphs(torch: Libtorch, notify: Notify): Promise<string> {
  const module = {
    name: "graphs",
    title: "the module for CUDA graphs",
    files: nativeFiles(/^cuda\/|^bridge\/values/),
    flags: [HOST_TARGET, ...cudaIncludes(torch)],
    libraries: ["-ltorch_cuda", "-lc10_cuda"],
    blanks: ["nv/target"],
    needs: `${NEEDS} With your own LIBTORCH, set CUDA_HOME to its CUDA.`,
  };
  return compile(torch, module, notify);
}
