/** What other processes may do with a run's folder while it trains. */
import { chmodSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, it, onTestFinished, vi } from "vitest";
import { evaluate, exportModel, train } from "../../src/index.js";
import { RunLock } from "../../src/run/lock.js";
import { range } from "../../src/util/numbers.js";
import { scratch } from "../support/files.js";
import { start } from "../support/ranks.js";
import { collector, smallCommand, smallRun } from "../support/runs.js";

afterEach(() => vi.unstubAllEnvs());

/** Values of PATH under which `flock` works, is missing, and fails as it does on a file system without locks. */
function searchPaths() {
  const failing = scratch();
  writeFileSync(join(failing, "flock"), "#!/bin/sh\necho 'flock: 3: No locks available' >&2\nexit 71\n");
  chmodSync(join(failing, "flock"), 0o755);
  return [process.env.PATH, scratch(), failing];
}

it("lets one writer in, whichever of the two can use flock", () => {
  const paths = searchPaths();
  for (const [first, second] of paths.flatMap((one) => paths.map((other) => [one, other]))) {
    const folder = scratch();
    const [holder, rival, heir] = range(3).map(() => new RunLock());
    vi.stubEnv("PATH", first);
    holder.take(folder);
    vi.stubEnv("PATH", second);
    expect(() => rival.take(folder)).toThrow("Another process is running");
    for (const lock of [rival, holder]) lock[Symbol.dispose]();
    heir.take(folder);
    heir[Symbol.dispose]();
    expect(readdirSync(folder).filter((name) => name !== ".lock")).toEqual([]);
  }
});

it("serves export and eval while its checkpoints come and go, and is resumed after a kill without flock", async () => {
  const run = smallCommand({ maxSteps: 1e6, saveSteps: 1, saveTotalLimit: 1, loraR: 2, promptsPerStep: 1 });
  const { child, done } = start(run.words);
  onTestFinished(() => void child.kill("SIGKILL"));
  const newest = () =>
    Math.max(...readdirSync(run.out).map((name) => Number(name.match(/^checkpoint-(\d+)$/)?.[1] ?? 0)));
  await vi.waitFor(() => expect(newest()).toBeGreaterThan(0), 60_000);
  const [first, seen] = [newest(), collector()];
  const { task, data } = smallRun();
  for (let round = 0; round < 10 || newest() < first + 20; round++) {
    const { out } = await exportModel({ model: run.out, out: scratch("merged") }, seen);
    expect(readdirSync(out)).toContain("model.safetensors");
    expect((await evaluate({ model: run.out, task, data, evalRows: 1 }, seen)).rows).toBe(1);
  }
  expect(seen.messages.filter((message) => message.includes("checkpoint"))).toEqual([]);
  expect(readdirSync(run.out).filter((name) => name.endsWith(".held"))).toEqual([]);

  vi.stubEnv("PATH", scratch());
  await expect(train({ out: run.out, resume: true })).rejects.toThrow("Another process is running");
  child.kill("SIGKILL");
  await done;
  const maxSteps = newest() + 1;
  expect((await train({ out: run.out, resume: true, maxSteps })).step).toBe(maxSteps);
});
