/**
 * Builds the native modules into prebuilt/, which `npm pack` takes along.
 *
 *     node scripts/prebuild.mjs [PLATFORM] [--cuda]
 *
 * For another platform than this machine's, set CXX to a cross-compiler. --cuda needs the CUDA libraries, but no GPU.
 */
import { copyFileSync, mkdirSync, readdirSync, rmSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { parseArgs } from "node:util";
import { compileBridge, compileCollectives, compileGraphs, prebuiltPath } from "../dist/engine/runtime/compile.js";
import { hasGpu } from "../dist/engine/runtime/cuda.js";
import { pinnedLibtorch } from "../dist/engine/runtime/libtorch.js";
import { platformOf } from "../dist/engine/runtime/platform.js";

const { values, positionals } = parseArgs({ options: { cuda: { type: "boolean" } }, allowPositionals: true });
const platform = platformOf(positionals[0]);
const cuda = values.cuda ?? (platform === platformOf() && hasGpu());
/** @type {import("../dist/util/events.js").Notify} */
const notify = (event) => void ("message" in event && console.error(event.message));

const torch = await pinnedLibtorch(platform, cuda, notify);
const built = [await compileBridge(torch, notify), await compileCollectives(torch, false, notify)];
if (cuda) built.push(await compileCollectives(torch, true, notify), await compileGraphs(torch, notify));

/** @param {string} path @returns {string} a module's name, without the hash of its sources */
const nameOf = (path) => basename(path).replace(/-\w+\.node$/, "");

for (const path of built) {
  const target = prebuiltPath(platform, basename(dirname(path)));
  mkdirSync(dirname(target), { recursive: true });
  for (const old of readdirSync(dirname(target)))
    if (nameOf(old) === nameOf(target)) rmSync(join(dirname(target), old));
  copyFileSync(path, target);
}
