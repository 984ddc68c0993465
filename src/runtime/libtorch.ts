/** Finds the user's libtorch, or fetches PyTorch's wheel, which holds the library and its headers. */
import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import { messageOf, UserError } from "../util/errors.js";
import type { Notify } from "../util/events.js";
import { readText } from "../util/files.js";
import { cachedFolder } from "../util/folders.js";
import { engineCache, runTool, toolWorks } from "./tools.js";

const VERSION = "2.14.1";
// The wheel's CPU library links against these two, even where there is no GPU.
const CPU_ONLY = ["--no-deps", "nvidia-cuda-runtime==13.0.*", "nvidia-cuda-cupti==13.0.*"];
const OWN_COPY = "or set LIBTORCH to the folder of a libtorch or PyTorch 2.11 or later";

export interface Libtorch {
  /** Holds include/ and lib/. */
  folder: string;
  version: string;
}

function inspectFolder(root: string): Libtorch {
  const folder = [root, join(root, "torch")].find((path) => existsSync(join(path, "lib/libtorch_cpu.so")));
  if (!folder) throw new UserError(`${root} has no lib/libtorch_cpu.so. Unset LIBTORCH, ${OWN_COPY}.`);
  const header = join(folder, "include/torch/headeronly/version.h");
  const text = existsSync(header) ? readText(header) : "";
  const [major = 0, minor = 0, patch = 0] = ["MAJOR", "MINOR", "PATCH"].map((part) =>
    Number(text.match(new RegExp(`define TORCH_VERSION_${part} (\\d+)`))?.[1] ?? 0),
  );
  if (major * 100 + minor < 211) {
    throw new UserError(`The libtorch in ${root} is too old or has no headers. Unset LIBTORCH, ${OWN_COPY}.`);
  }
  return { folder, version: `${major}.${minor}.${patch}` };
}

async function install(target: string, cuda: boolean, notify: Notify): Promise<void> {
  const python = process.env.PYTHON || "python3";
  if (!(await toolWorks(python, ["-m", "pip", "--version"]))) {
    throw new UserError(
      `pip fetches libtorch, but "${python} -m pip" does not run. Install it (apt install python3-pip), ` +
        `set PYTHON to a Python that has it, ${OWN_COPY}.`,
    );
  }
  notify({ type: "note", message: `Fetching libtorch ${VERSION} with pip, once (${cuda ? 5.5 : 1.2} GB on disk).` });
  const options = ["--quiet", "--disable-pip-version-check", "--no-compile", "--target", target];
  try {
    await runTool(python, ["-m", "pip", "install", ...options, `torch==${VERSION}`, ...(cuda ? [] : CPU_ONLY)]);
  } catch (error) {
    throw new UserError(
      `pip could not fetch torch ${VERSION}. It needs Python 3.10 or later and a network: ` +
        `set HTTPS_PROXY or PIP_INDEX_URL if you need them, ${OWN_COPY}.\n${messageOf(error)}`,
    );
  }
}

export async function findLibtorch(cuda: boolean, notify: Notify): Promise<Libtorch> {
  if (process.env.LIBTORCH) return inspectFolder(resolve(process.env.LIBTORCH));
  const folder = resolve(engineCache(), `libtorch-${VERSION}-${process.arch}-${cuda ? "cuda" : "cpu"}`);
  return inspectFolder(await cachedFolder(folder, notify, (target) => install(target, cuda, notify)));
}
