/** The collectives and the launcher, on the scenes of support/rank.mjs. */
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { afterEach, beforeAll, describe, expect, it, vi } from "vitest";
import { loadCollectives } from "../../../dist/engine/distributed/collectives.js";
import { ALONE, joinRanks } from "../../../dist/engine/distributed/ranks.js";
import { startEngine } from "../../../dist/engine/runtime/engine.js";
import { rankEnvironment } from "../../../dist/engine/runtime/rank-environment.js";
import { supportFile } from "../../support/files.js";
import { freePort, rankVariables, start } from "../../support/ranks.js";

const SCRIPT = [process.execPath, supportFile("rank.mjs")];
const said = ({ stdout }, field) =>
  stdout
    .split("\n")
    .slice(0, -1)
    .map((line) => JSON.parse(line))
    .filter((line) => field in line)
    .sort((a, b) => a.rank - b.rank);
const until = (check) => vi.waitUntil(check, { timeout: 60_000 });

async function byHand(size, args, env) {
  const port = await freePort();
  return Array.from({ length: size }, (_, rank) =>
    start([...SCRIPT, ...args], { ...rankVariables(rank, size, "127.0.0.1", port), ...env }),
  );
}

async function launched(...args) {
  const launcher = start([...SCRIPT, "--nproc", "2", "forever", ...args]);
  await until(() => said(launcher.output, "pid").length === 2);
  return { ...launcher, pids: said(launcher.output, "pid").map(({ pid }) => pid) };
}

function isRunning(pid) {
  try {
    return !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
  } catch {
    return false;
  }
}

let engine: unknown;
beforeAll(async () => {
  engine = await startEngine({ device: "cpu", dtype: "auto" }, () => {});
  await loadCollectives(engine, () => {});
}, 600_000);
afterEach(() => vi.unstubAllEnvs());

describe("the variables", () => {
  const stub = (changes) => {
    for (const entry of Object.entries({ ...rankVariables(1, 2, "node", 1), ...changes })) vi.stubEnv(...entry);
  };

  it("leave a process alone unless WORLD_SIZE is above 1", async () => {
    expect(await joinRanks(engine, { timeoutSeconds: 1 }, () => {})).toBe(ALONE);
    stub({ WORLD_SIZE: "1" });
    expect(rankEnvironment()).toBeUndefined();
    stub({ LOCAL_RANK: undefined, LOCAL_WORLD_SIZE: undefined });
    expect(rankEnvironment()).toEqual({ rank: 1, size: 2, localRank: 0, localSize: 1 });
  });

  it.each([
    [{ WORLD_SIZE: "two" }, 'WORLD_SIZE must be a whole number from 1 to 65536, but it is "two"'],
    [{ RANK: "2" }, "RANK must be a whole number from 0 to 1"],
    [{ RANK: undefined }, "RANK is not set"],
    [{ LOCAL_RANK: "1" }, "LOCAL_RANK must be a whole number from 0 to 0"],
    [{ MASTER_ADDR: " " }, "MASTER_ADDR is not set"],
    [{ MASTER_PORT: "65536" }, "MASTER_PORT must be"],
  ])("are refused as %o", (changes, message) => {
    stub(changes);
    expect(rankEnvironment).toThrow(message);
  });
});

it("gathers and sums over three ranks", async () => {
  const result = await start([...SCRIPT, "--nproc", "3", "collect"]).done;
  expect(result).toMatchObject({ status: 0, stderr: "" });
  const ranks = said(result, "got");
  expect(ranks).toHaveLength(3);
  for (const rank of ranks) {
    expect(rank).toMatchObject({
      got: [0, 1, 2].map((from) => [from, ["NaN", "undefined"], from * 1e6]),
      inOrder: [[0, 1, 2], [null, null, null], null],
      small: [6, 24, 12, 30, 18, 36],
      random: ranks[0].random,
      large: [3, 3],
      whole: [3 * 2 ** 40 + 3],
      mismatch: expect.stringContaining("tensors of different shapes"),
      leaked: 0,
    });
    expect(rank.memory / engine.memoryBudget).toBeCloseTo(1 / 3, 6);
  }
  for (const [i, total] of ranks[0].random.entries()) {
    expect(total).toBeCloseTo(ranks[0].before[i] + ranks[1].before[i] + ranks[2].before[i], 5);
  }
  expect(said(result, "again").map(({ again }) => again.join())).toEqual(Array(3).fill("0,1,2"));
});

describe("a rank that", () => {
  it("is only slow is waited for, idly", async () => {
    const [waiter, worker] = await Promise.all((await byHand(2, ["slow"], { TIMEOUT: "2" })).map(({ done }) => done));
    expect([waiter.status, worker.status]).toEqual([0, 0]);
    expect(said(waiter, "load")[0].load).toBeLessThan(0.1);
  });

  it("never comes is named", async () => {
    const env = { ...rankVariables(0, 3, "127.0.0.1", await freePort()), JOIN: "1" };
    expect((await start([...SCRIPT, "slow"], env).done).stdout).toContain("UserError: Waited 1 s for ranks 1, 2.");
  });

  it.each([
    ["is killed", 3, 1, "SIGKILL", "another rank has ended"],
    [
      "hosts the store and is suspended",
      2,
      0,
      "SIGSTOP",
      "rank 0, whose machine hosts the store, gave no sign of life",
    ],
    ["is stuck", 2, 1, undefined, "rank 1 gave no sign of life for 2 s"],
  ])("%s ends the others", async (_, size, victim, signal, message) => {
    const ranks = await byHand(size, ["forever", signal ? "-1" : `${victim}`], { TIMEOUT: "2" });
    await until(() => ranks.every(({ output }) => output.stdout !== ""));
    if (signal) ranks[victim].child.kill(signal);
    for (const other of ranks.toSpliced(victim, 1)) {
      const result = await other.done;
      expect(result).toMatchObject({ status: 1, stderr: "" });
      expect(said(result, "error")[0].error).toMatch(new RegExp(`^UserError: Rank \\d stops, since ${message}`));
    }
  });
});

describe("the launcher", () => {
  it("listens on loopback alone, and passes a signal on to ranks that wait", async () => {
    const { child, done, pids } = await launched();
    const sockets = execFileSync("ss", ["-Hlntup"], { encoding: "utf8" })
      .split("\n")
      .filter((line) => [child.pid, ...pids].some((pid) => line.includes(`pid=${pid},`)));
    expect(sockets.map((line) => line.split(/\s+/)[4].replace(/:\d+$/, ""))).toEqual(Array(3).fill("127.0.0.1"));
    child.kill("SIGINT");
    const result = await done;
    expect(result.status).toBe(7);
    expect(said(result, "signal").map(({ signal }) => signal)).toEqual(["SIGINT", "SIGINT"]);
  });

  it("has ranks that were started by hand on loopback listen there alone", async () => {
    const ranks = await byHand(2, ["forever"]);
    await until(() => ranks.every(({ output }) => said(output, "pid").length === 1));
    const sockets = execFileSync("ss", ["-Hlntup"], { encoding: "utf8" })
      .split("\n")
      .filter((line) => ranks.some(({ child }) => line.includes(`pid=${child.pid},`)));
    expect(sockets.map((line) => line.split(/\s+/)[4].replace(/:\d+$/, ""))).toEqual(Array(3).fill("127.0.0.1"));
  });

  it("gives the status of a rank that is killed", async () => {
    const { done, pids } = await launched();
    process.kill(pids[1], "SIGKILL");
    expect(await done).toMatchObject({ status: 137, stderr: "Error: rank 1 was killed by SIGKILL.\n" });
  });

  it("takes even a stuck rank with it when it is killed", async () => {
    const { child, pids } = await launched("1");
    expect(pids.filter(isRunning)).toEqual(pids);
    child.kill("SIGKILL");
    await until(() => !pids.some(isRunning));
  });
});
