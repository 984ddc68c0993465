/** Builds native/ into modules for a libtorch, or takes prebuilt ones. Each is cached under a hash of its inputs. */
import { createHash } from "node:crypto";
import { copyFileSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { messageOf, UserError } from "../../util/errors.js";
import type { Notify } from "../../util/events.js";
import { note, warning } from "../../util/events.js";
import { writeText } from "../../util/files.js";
import { cachedFolder, isFolder } from "../../util/folders.js";
import type { Libtorch } from "./libtorch.js";
import { type Platform, platformOf } from "./platform.js";
import { engineCache, runTool, toolWorks } from "./tools.js";

const NATIVE = fileURLToPath(new URL("../../../native", import.meta.url));
const COMMON = ["-std=c++20", "-fPIC", "-fvisibility=hidden", "-w", "-Wfatal-errors"];
const GLUE = ["-O1", "-DNAPI_VERSION=8", "-DNAPI_CPP_EXCEPTIONS"];
const KERNEL = ["-O3", "-fno-math-errno", "-ffp-contract=fast"];

function compiler(): string {
  return process.env.CXX || "c++";
}

/** A Node-API module. Its files are relative to native/. */
interface Module {
  name: string;
  /** The module's name in messages. */
  title: string;
  files: string[];
  flags: string[];
  /** Folders of headers, beside libtorch's and Node's. */
  includes: string[];
  libraries: string[];
  /** Headers that libtorch's headers include but its wheel lacks. Empty files stand in for them. */
  blanks: string[];
  /** A sentence on what the build needs beside a compiler, for the message when it fails. */
  needs?: string;
}

async function build(torch: Libtorch, module: Module, output: string): Promise<void> {
  const { compileFlags, linkFlags, instructionSets, origin } = torch.platform;
  const require = createRequire(import.meta.url);
  const scratch = join(dirname(output), "scratch");
  const includes = [
    scratch,
    join(torch.folder, "include"),
    join(dirname(require.resolve("node-api-headers")), "include"),
    dirname(require.resolve("node-addon-api")),
    ...module.includes,
  ].map((path) => `-I${path}`);
  // Error messages name source files, and a packed module should not tell where it was built.
  const unplaced = [dirname(NATIVE), dirname(torch.folder)].map((path) => `-ffile-prefix-map=${path}=.`);
  mkdirSync(scratch);
  for (const header of module.blanks) writeText(join(scratch, header), "");
  const sources = module.files.filter((file) => file.endsWith(".cpp"));
  const isKernel = (source: string): boolean => source.startsWith("kernels/");
  // The linker keeps the first copy of an inline function, which must be one that any processor can run.
  const units = [
    ...sources.filter((source) => !isKernel(source)).map((source) => ({ source, flags: [...GLUE, ...module.flags] })),
    ...sources
      .filter(isKernel)
      .flatMap((source) => instructionSets.map((set) => ({ source, flags: [...KERNEL, ...set] }))),
  ];
  const objects = await Promise.all(
    units.map(async ({ source, flags }, i) => {
      const files = ["-c", join(NATIVE, source), "-o", join(scratch, `${i}.o`)];
      await runTool(compiler(), [...COMMON, ...compileFlags, ...flags, ...includes, ...unplaced, ...files]);
      return join(scratch, `${i}.o`);
    }),
  );
  const lib = join(torch.folder, "lib");
  const runPath = ["-Xlinker", "-rpath", "-Xlinker", torch.isPinned ? `${origin}/../lib` : lib];
  const libraries = [`-L${lib}`, ...runPath, ...module.libraries, "-ltorch_cpu", "-lc10"];
  await runTool(compiler(), ["-shared", ...objects, ...libraries, ...linkFlags, "-o", output]);
  rmSync(scratch, { recursive: true });
}

/** `id` is a module's name and hash, so that one built from other sources is never taken. */
export function prebuiltPath(platform: Platform, id: string): string {
  return resolve(NATIVE, "../prebuilt", platform.name, `${id}.node`);
}

/** Copies the prebuilt module. Returns false if there is none, or if this system's C or C++ library is too old for it. */
async function takePrebuilt({ platform }: Libtorch, id: string, output: string, notify: Notify): Promise<boolean> {
  if (!existsSync(prebuiltPath(platform, id))) return false;
  copyFileSync(prebuiltPath(platform, id), output);
  if (platform !== platformOf()) return true;
  const load = "try { require(process.argv[1]) } catch (error) { console.log(error.message) }";
  const fault = await runTool(process.execPath, ["-e", load, output]).catch(messageOf);
  if (fault) notify(warning(`The packed module ${id} does not load here: ${fault.trim()}`));
  return !fault;
}

/** Returns the path of the module. For the pinned libtorch it lies beside lib/, which it finds wherever the cache is. */
async function compile(torch: Libtorch, module: Module, notify: Notify): Promise<string> {
  const { folder: own, isPinned, version, platform } = torch;
  const { compilerAdvice, ...toolchain } = platform;
  const digest = createHash("sha256").update(
    JSON.stringify([isPinned || [own, module.includes], version, toolchain, COMMON, GLUE, KERNEL, module.flags]),
  );
  for (const file of module.files) digest.update(readFileSync(join(NATIVE, file)));
  const id = `${module.name}-${digest.digest("hex").slice(0, 16)}`;
  const folder = await cachedFolder(resolve(isPinned ? own : engineCache(), id), notify, async (target) => {
    const output = join(target, `${module.name}.node`);
    if (await takePrebuilt(torch, id, output, notify)) return;
    if (!(await toolWorks(compiler(), ["--version"]))) {
      throw new UserError(
        `This copy has to compile ${module.title}, but "${compiler()}" does not run. ${compilerAdvice}`,
      );
    }
    notify(note(`Compiling ${module.title}, once (about a minute).`));
    await build(torch, module, output).catch((error: unknown) => {
      const advice = [compilerAdvice, module.needs].join(" ").trim();
      throw new UserError(`"${compiler()}" could not build ${module.title}. ${advice}\n${messageOf(error)}`);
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
    files: nativeFiles(/^(?!distributed\/|cuda\/)/),
    flags: [],
    includes: [],
    libraries: [],
    blanks: [],
  };
  return compile(torch, module, notify);
}

const GLOO_HEADERS = ["algorithm", "common/error", "context", "rendezvous/store", "transport/device"];
/** All that CUDA's headers need of <nv/target>, which is in no wheel that torch installs: code for the host. */
const HOST_TARGET = "-DNV_IF_ELSE_TARGET(target,device,...)=__VA_ARGS__";

/** CUDA's and NCCL's headers lie beside torch. Where pip installed that, only Triton's wheel has crt/. */
function cudaIncludes(torch: Libtorch): string[] {
  const nvidia = resolve(torch.folder, "../nvidia");
  const wheels = isFolder(nvidia) ? readdirSync(nvidia).sort() : [];
  return [
    ...wheels.map((wheel) => join(nvidia, wheel, "include")),
    resolve(torch.folder, "../triton/backends/nvidia/include"),
    resolve(process.env.CUDA_HOME || "/usr/local/cuda", "include"),
  ];
}

export function compileCollectives(torch: Libtorch, nccl: boolean, notify: Notify): Promise<string> {
  const module = {
    name: nccl ? "nccl" : "collectives",
    title: "the collectives for several ranks",
    files: nativeFiles(/^distributed\/|^bridge\/(values|platform)/),
    flags: ["-DUSE_DISTRIBUTED", "-DUSE_C10D_GLOO", ...(nccl ? ["-DUSE_C10D_NCCL", HOST_TARGET] : [])],
    includes: [join(torch.folder, "include/torch/csrc/api/include"), ...(nccl ? cudaIncludes(torch) : [])],
    libraries: nccl ? ["-ltorch_cuda", "-lc10_cuda"] : [],
    blanks: [...GLOO_HEADERS.map((name) => `gloo/${name}.h`), "nv/target"],
    needs: nccl ? "With your own LIBTORCH, set CUDA_HOME to a CUDA that has nccl.h." : undefined,
  };
  return compile(torch, module, notify);
}

export function compileGraphs(torch: Libtorch, notify: Notify): Promise<string> {
  const module = {
    name: "graphs",
    title: "the module for CUDA graphs",
    files: nativeFiles(/^cuda\/|^bridge\/values/),
    flags: [HOST_TARGET],
    includes: cudaIncludes(torch),
    libraries: ["-ltorch_cuda", "-lc10_cuda"],
    blanks: ["nv/target"],
    needs: "With your own LIBTORCH, set CUDA_HOME to its CUDA.",
  };
  return compile(torch, module, notify);
}
