/** The folders of libtorch and the compiled modules, which several processes may want at once. */
import { existsSync, mkdirSync, readdirSync, rmSync, utimesSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { expect, it, vi } from "vitest";
import { silent } from "../../src/util/events.js";
import { cachedFolder } from "../../src/util/folders.js";
import { scratch } from "../support/files.js";
import { start } from "../support/ranks.js";

function builder(path, milliseconds) {
  const script = `import { writeFileSync } from "node:fs";
    import { cachedFolder } from "${pathToFileURL("dist/util/folders.js")}";
    await cachedFolder(${JSON.stringify(path)}, () => {}, async (folder) => {
      console.log("building");
      await new Promise((resolve) => setTimeout(resolve, ${milliseconds}));
      writeFileSync(folder + "/result", "");
    });`;
  return start([process.execPath, "--input-type=module", "-e", script]);
}

it("is built once by three processes, which clear up after one that was killed", async () => {
  const path = scratch("engine");
  const killed = builder(path, 60_000);
  await vi.waitUntil(() => killed.output.stdout, 60_000);
  killed.child.kill("SIGKILL");
  await killed.done;
  expect(existsSync(path)).toBe(false);
  const builders = [1, 2, 3].map(() => builder(path, 300));
  await sleep(300);
  utimesSync(`${path}.claim`, 0, 0);
  const results = await Promise.all(builders.map(({ done }) => done));
  expect(results.map(({ status, stdout }) => `${status}${stdout}`).sort()).toEqual(["0", "0", "0building\n"]);
  expect(readdirSync(dirname(path), { recursive: true })).toEqual(["engine", "engine/result"]);
});

it("leaves nothing after a failure, and starts again if another process took its turn and its folder", async () => {
  const path = scratch("engine");
  await expect(cachedFolder(path, silent, () => Promise.reject(new Error("no compiler")))).rejects.toThrow("compiler");
  expect(readdirSync(dirname(path))).toEqual([]);
  let turns = 0;
  await cachedFolder(path, silent, async (folder) => {
    writeFileSync(join(folder, "first"), "");
    if (++turns === 1) for (const lost of [folder, `${path}.claim`]) rmSync(lost, { recursive: true });
    mkdirSync(join(folder, "second"), { recursive: true });
  });
  expect(readdirSync(path)).toEqual(["first", "second"]);
});
