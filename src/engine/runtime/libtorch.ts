/** Finds the user's libtorch, or takes the library and its headers out of PyTorch's wheel. */
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { join, resolve } from "node:path";
import { must, phraseOf, UserError } from "../../util/errors.js";
import type { Notify } from "../../util/events.js";
import { note } from "../../util/events.js";
import { readText } from "../../util/files.js";
import { cachedFolder } from "../../util/folders.js";
import { sum } from "../../util/numbers.js";
import { phrase } from "../../util/phrase.js";
import { type Platform, platformOf } from "./platform.js";
import { engineCache } from "./tools.js";
import type { Wheel } from "./wheels/fetch-wheels.js";

const VERSION = "2.14.1";
/** On Linux the wheel's CPU library links against these two of NVIDIA's, even where there is no GPU. */
const CPU_WHEELS = /^(torch|nvidia_cuda_runtime|nvidia_cuda_cupti)-/;
const HEADERS = /^(torch|nvidia\/\w+)\/include\//;
const LIBRARIES = /^(torch|nvidia\/\w+)\/lib\/[^/]+\.(so[.\d]*|dylib)$/;
/** The libraries that libtorch never loads: Python's bindings, profilers and some interfaces. */
const UNUSED = /python|libshm|libnvperf|libcheckpoint|libpcsampling|libcufftw|libcusolverMg|libnvblas|\.alt\./;
const CUDA_ONLY = /^torch\/lib\/.*(_cuda|nvshmem|nvrtc)|^nvidia\/\w+\/include\//;
const OWN_COPY = "or set LIBTORCH to the folder of a libtorch or PyTorch 2.11 or later";

export interface Libtorch {
  /** The folder that holds include/ and lib/. */
  folder: string;
  version: string;
  platform: Platform;
  /** Whether this is the pinned libtorch in our cache, which the packed modules were built for. */
  isPinned: boolean;
}

function pinnedFolder({ arch, name }: Platform, cuda: boolean): string {
  const machine = name.startsWith("linux") ? arch : name;
  return resolve(engineCache(), `libtorch-${VERSION}-${machine}-${cuda ? "cuda" : "cpu"}`);
}

function inspectFolder(root: string, platform: Platform): Libtorch {
  const library = `lib/libtorch_cpu.${platform.extension}`;
  const folder = [root, join(root, "torch")].find((path) => existsSync(join(path, library)));
  if (!folder) throw new UserError(`${root} has no ${library}. Unset LIBTORCH, ${OWN_COPY}.`);
  const header = join(folder, "include/torch/headeronly/version.h");
  const text = existsSync(header) ? readText(header) : "";
  const [major = 0, minor = 0, patch = 0] = ["MAJOR", "MINOR", "PATCH"].map((part) =>
    Number(text.match(new RegExp(`define TORCH_VERSION_${part} (\\d+)`))?.[1] ?? 0),
  );
  if (major * 100 + minor < 211) {
    throw new UserError(`The libtorch in ${root} is too old or has no headers. Unset LIBTORCH, ${OWN_COPY}.`);
  }
  const isPinned = [false, true].some((cuda) => folder === join(pinnedFolder(platform, cuda), "torch"));
  return { folder, version: `${major}.${minor}.${patch}`, platform, isPinned };
}

async function install(folder: string, platform: Platform, cuda: boolean, notify: Notify): Promise<void> {
  const pinned: Record<string, Wheel[]> = createRequire(import.meta.url)("../../../native/wheels.json");
  const wheels = must(pinned[platform.name]).filter(({ file }) => cuda || CPU_WHEELS.test(file));
  const size = Math.ceil(sum(wheels.map(({ bytes }) => bytes)) / 1e6);
  notify(note(`Fetching libtorch ${VERSION}${cuda ? " with CUDA" : ""}, once (${size} MB).`));
  const isWanted = (name: string): boolean =>
    (HEADERS.test(name) || (LIBRARIES.test(name) && !UNUSED.test(name))) && (cuda || !CUDA_ONLY.test(name));
  const { fetchWheels } = await import("./wheels/fetch-wheels.js");
  const downloads = `${pinnedFolder(platform, cuda)}.downloads`;
  await fetchWheels(wheels, { folder, downloads, isWanted }, notify).catch((error: unknown) => {
    throw new UserError(phrase`${phraseOf(error)}\nSet PIP_INDEX_URL or HTTPS_PROXY if you need them, ${OWN_COPY}.`);
  });
}

/** The builds for the CPU and for CUDA have a folder each, so a machine that gains a GPU fetches the second. */
export async function pinnedLibtorch(platform: Platform, cuda: boolean, notify: Notify): Promise<Libtorch> {
  const fill = (folder: string): Promise<void> => install(folder, platform, cuda, notify);
  return inspectFolder(await cachedFolder(pinnedFolder(platform, cuda), notify, fill), platform);
}

export async function findLibtorch(cuda: boolean, notify: Notify): Promise<Libtorch> {
  const own = process.env.LIBTORCH;
  return own ? inspectFolder(resolve(own), platformOf()) : pinnedLibtorch(platformOf(), cuda, notify);
}
