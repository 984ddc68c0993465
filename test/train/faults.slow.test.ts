/** What ends a run early must not ruin it. */
import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readFileSync, statSync, watch, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it, vi } from "vitest";
import { train } from "../../src/index.js";
import { range } from "../../src/util/numbers.js";
import { Random } from "../../src/util/random.js";
import { dataFile, edited, file, fixture, json, lines, scratch } from "../support/files.js";
import { start } from "../support/ranks.js";
import { collector, contentOf, letters, ROWS, smallCommand, smallRun } from "../support/runs.js";

const stepsIn = (out) =>
  existsSync(join(out, "metrics.jsonl")) ? readFileSync(join(out, "metrics.jsonl"), "utf8").split("\n").length - 1 : 0;
const finished = (out, step) => ({ out, checkpoint: join(out, `checkpoint-${step}`) });

async function unbroken({ words }, ...flags) {
  const out = scratch("whole");
  const { status, stderr } = await start([...words, "--out", out, ...flags]).done;
  expect(status, stderr).toBe(0);
  return out;
}

describe("stopping", () => {
  it.each([
    ["SIGINT", 130],
    ["SIGTERM", 143],
  ])("saves on %s in a step that would not end", async (signal, status) => {
    const stuck = scratch("stuck");
    const task = file(
      "task.mjs",
      `
      import { writeFileSync } from "node:fs";
      import letters from ${JSON.stringify(fixture("letters.mjs"))};
      let calls = 0;
      const wait = () => new Promise(() => writeFileSync(process.env.STUCK, ""));
      export default { ...letters, batchRewards: { slow: (all) => (process.env.STUCK && ++calls > 2 ? wait() : all.map(() => 0)) } };`,
    );
    const run = smallCommand({ task, maxSteps: 4, loraR: 4 });
    const { child, done } = start(run.words, { STUCK: stuck });
    await vi.waitFor(() => statSync(stuck), 60_000);
    child.kill(signal);
    expect(await done).toMatchObject({ status, stderr: expect.stringContaining("Saved step 2. Pass --resume") });
    expect((await start([...run.words, "--resume"]).done).status).toBe(0);
    if (signal === "SIGINT")
      expect(contentOf(finished(run.out, 4))).toEqual(contentOf(finished(await unbroken(run), 4)));
    else expect(lines(run.out, "metrics.jsonl").map(({ step }) => step)).toEqual([1, 2, 3, 4]);
  });

  it.each([
    ["between the steps of a reused rollout", 1],
    ["before an evaluation", 2],
    ["before the last evaluation", 4],
  ])("resumes exactly after an abort %s", async (_, stop) => {
    const options = smallRun({
      maxSteps: 4,
      numIterations: 2,
      loraR: 4,
      evalData: dataFile(ROWS),
      evalSteps: 2,
      resume: true,
    });
    const whole = await train({ ...options, out: scratch("whole") });
    const controller = new AbortController();
    const onMetrics = ({ step }) => step === stop && controller.abort(new Error("enough"));
    await expect(train(options, { signal: controller.signal, onMetrics })).rejects.toThrow("enough");
    expect(json(options.out, `checkpoint-${stop}`, "state.json").step).toBe(stop);
    for (const _ of range(2)) {
      const resumed = await train(options);
      expect([contentOf(resumed), resumed.best?.step]).toEqual([contentOf(whole), whole.best?.step]);
    }
  });
});

it("ends as an unbroken run after 50 kills, in steps, evaluations and checkpoint writes", {
  timeout: 400_000,
}, async () => {
  const data = dataFile(ROWS);
  // A task that is an object needs no thread, which halves the time of each start.
  const script = file(
    "run.mjs",
    `
    import { train } from ${JSON.stringify(join(import.meta.dirname, "../../dist/index.js"))};
    import task from ${JSON.stringify(fixture("letters.mjs"))};
    const onProgress = ({ label }) => label === "step" && console.log("step");
    await train({ ...JSON.parse(process.argv[2]), task }, { onProgress });`,
  );
  const options = smallRun({
    data,
    evalData: data,
    evalSteps: 3,
    saveSteps: 1,
    saveTotalLimit: 2,
    loraR: 4,
    numIterations: 2,
    threads: 1,
    resume: true,
  });
  const begin = (changes) => start([process.execPath, script, JSON.stringify({ ...options, ...changes })]);
  const random = new Random(["kills"]);
  mkdirSync(options.out);
  let inWrites = 0;
  for (const kill of range(50)) {
    const { child, output, done } = begin({ maxSteps: 1e6 });
    const steps = "step\n".repeat(random.integer(1, 3));
    await Promise.race([
      done,
      vi.waitFor(() => expect(output.stdout).toContain(steps), { timeout: 60_000, interval: 5 }),
    ]);
    // Every other kill waits for a checkpoint to be under way.
    const watcher = watch(options.out);
    if (kill % 2 === 1) {
      await Promise.race([
        done,
        new Promise((resolve) => watcher.on("change", (_, name) => /^checkpoint.*partial$/.test(name) && resolve())),
      ]);
    }
    watcher.close();
    await sleep(random.integer(0, kill % 2 === 1 ? 6 : 100));
    child.kill("SIGKILL");
    const { signal, stderr } = await done;
    expect(signal, stderr).toBe("SIGKILL");
    inWrites += readdirSync(options.out).some((name) => /^checkpoint.*partial$/.test(name));
  }
  expect(inWrites).toBeGreaterThan(2);
  const [maxSteps, whole] = [stepsIn(options.out) + 2, scratch("whole")];
  expect(maxSteps).toBeGreaterThan(12);
  for (const { status, stderr } of await Promise.all([begin({ maxSteps }).done, begin({ maxSteps, out: whole }).done]))
    expect(status, stderr).toBe(0);
  expect(contentOf(finished(options.out, maxSteps))).toEqual(contentOf(finished(whole, maxSteps)));
  const inUse = readdirSync(options.out).filter((name) => !name.endsWith(".jsonl.set-aside"));
  expect([inUse, json(options.out, "best.json")]).toEqual([readdirSync(whole), json(whole, "best.json")]);
});

const canMount = spawnSync("unshare", ["-rm", "mount", "-t", "tmpfs", "none", "/tmp"]).status === 0;

it.skipIf(!canMount)("keeps the last checkpoint whole on a full disk, and says so", async () => {
  const [disk, copy] = [scratch(), scratch("copy")];
  const run = smallCommand({ out: join(disk, "run"), maxSteps: 12, saveSteps: 1, loraR: 8 });
  const script = 'mount -t tmpfs -o size=600k none "$DISK" && "$@"; status=$?; cp -r "$DISK/run" "$COPY"; exit $status';
  const { status, stderr } = await start(["unshare", "-rm", "sh", "-c", script, "sh", ...run.words], {
    DISK: disk,
    COPY: copy,
  }).done;
  expect([status, stderr]).toEqual([
    1,
    expect.stringMatching(/The disk that holds \S+ is full\. \S+checkpoint-\d+ is whole/),
  ]);
  const resumed = await start([...run.words, "--out", copy, "--resume"]).done;
  expect(resumed.stderr).toContain(`Resuming after step ${stderr.match(/checkpoint-(\d+) is whole/)[1]}.`);
  expect(contentOf(finished(copy, 12))).toEqual(contentOf(finished(await unbroken(run), 12)));
});

describe("a run folder", () => {
  it("serves one run at a time", async () => {
    const options = smallRun({ resume: true });
    const seen = [];
    const onMetrics = async () => void seen.push(await train(options).catch((error) => error.message));
    await train(options, { onMetrics });
    await train({ ...options, maxSteps: 3 }, { onMetrics });
    expect(seen).toEqual(Array(3).fill(expect.stringContaining(`Another process is running in ${options.out}`)));
    expect(lines(options.out, "metrics.jsonl").map(({ step }) => step)).toEqual([1, 2, 3]);
  });

  it("goes to one of two runs that begin together", async () => {
    const options = smallRun();
    const results = await Promise.allSettled([train(options), train(options)]);
    expect(results.map(({ status }) => status).sort()).toEqual(["fulfilled", "rejected"]);
    expect(results.find(({ reason }) => reason).reason.message).toMatch(/^Another (run|process)/);
  });

  it("is taken up after a kill while its config was being written", async () => {
    const out = edited(scratch(), {
      ".lock": "",
      "config.json.3b241101-e2bb-4255-8caf-4136c566a962.partial": '{"form',
    });
    await train(smallRun({ out }));
    expect(readdirSync(out).filter((name) => name.endsWith(".partial"))).toEqual([]);
  });

  it("is not resumed once an image has changed", async () => {
    const image = file("photo.png", readFileSync(fixture("images", "palette.png")));
    const options = smallRun({
      model: fixture("qwen2_5_vl", "model"),
      data: dataFile([{ question: "a", image }]),
      resume: true,
      task: letters,
    });
    await train(options, collector());
    writeFileSync(image, readFileSync(fixture("images", "alpha.png")));
    await expect(train({ ...options, maxSteps: 3 })).rejects.toThrow("the rows of `data` have changed");
  });
});
