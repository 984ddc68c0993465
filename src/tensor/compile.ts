/** Builds native/ against a libtorch, into a cache folder named after everything that goes into it. */
import { createHash } from "node:crypto";
import { readdirSync, readFileSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { messageOf, UserError } from "../base/errors.js";
import type { Notify } from "../base/events.js";
import { cachedFolder } from "../base/folders.js";
import type { Libtorch } from "./libtorch.js";
import { engineCache, runTool, toolWorks } from "./tools.js";

const NATIVE = fileURLToPath(new URL("../../native", import.meta.url));
const COMMON = ["-std=c++20", "-fPIC", "-fopenmp", "-fvisibility=hidden", "-w", "-Wfatal-errors"];
const GLUE = ["-O1", "-DNAPI_VERSION=8", "-DNAPI_CPP_EXCEPTIONS"];
const KERNEL = ["-O3", "-mavx2", "-mfma", "-fno-math-errno"];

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

async function build(torch: Libtorch, sources: string[], folder: string): Promise<void> {
  const require = createRequire(import.meta.url);
  const includes = [
    join(torch.folder, "include"),
    join(dirname(require.resolve("node-api-headers")), "include"),
    dirname(require.resolve("node-addon-api")),
  ].map((path) => `-I${path}`);
  const object = (source: string): string => join(folder, `${basename(source)}.o`);
  const isKernel = (source: string): boolean => source.startsWith("kernels/");
  await Promise.all(
    sources.map((source) => {
      const flags = isKernel(source) ? KERNEL : [...GLUE, ...includes];
      return runTool(compiler(), [...COMMON, ...flags, "-c", join(NATIVE, source), "-o", object(source)]);
    }),
  );
  // The linker keeps the first copy of an inline function, which must be one that any processor can run.
  const objects = sources.toSorted((a, b) => Number(isKernel(a)) - Number(isKernel(b))).map(object);
  const lib = join(torch.folder, "lib");
  const libraries = [`-L${lib}`, "-Xlinker", "-rpath", "-Xlinker", lib, "-ltorch_cpu", "-lc10", "-ldl"];
  await runTool(compiler(), ["-shared", "-fopenmp", ...objects, ...libraries, "-o", join(folder, "bridge.node")]);
  for (const path of objects) rmSync(path);
}

/** Returns the path of the module. */
export async function compileBridge(torch: Libtorch, notify: Notify): Promise<string> {
  const files = readdirSync(NATIVE, { recursive: true, encoding: "utf8" })
    .filter((file) => /\.(cpp|h)$/.test(file) && (process.arch === "x64" || file.startsWith("bridge/")))
    .sort();
  const digest = createHash("sha256").update(JSON.stringify([torch, process.arch, COMMON, GLUE, KERNEL]));
  for (const file of files) digest.update(readFileSync(join(NATIVE, file)));
  const folder = resolve(engineCache(), `bridge-${digest.digest("hex").slice(0, 16)}`);
  await cachedFolder(folder, async (target) => {
    await requireCompiler();
    notify({ type: "note", message: "Compiling the bridge to libtorch, once (about a minute)." });
    const sources = files.filter((file) => file.endsWith(".cpp"));
    await build(torch, sources, target).catch((error: unknown) => {
      throw new UserError(
        `"${compiler()}" could not build the bridge. It needs C++20 and OpenMP: ` +
          `install g++ 12 or later and set CXX to it.\n${messageOf(error)}`,
      );
    });
  });
  return join(folder, "bridge.node");
}
