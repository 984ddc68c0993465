/** A user's code that would end the process loses no whole step. Each case runs in a process of its own. */
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, it } from "vitest";
import { train } from "../../src/index.js";
import { withHooks } from "../../src/util/events.js";
import { eagerModel } from "../support/episodes.js";
import { file, fixture, lines, scratch } from "../support/files.js";
import { cli, contentOf, smallCommand } from "../support/runs.js";

/** A run of three steps. The task's function `where` does `fault` from the moment that two steps are in the log. */
function faultyRun(where, fault, changes = {}) {
  const out = scratch("run");
  const task = file(
    "task.mjs",
    `import { existsSync, readFileSync } from "node:fs";
    import { exit } from "node:process";
    import sound from ${JSON.stringify(fixture("episodes/task.mjs"))};
    const log = ${JSON.stringify(join(out, "metrics.jsonl"))};
    const isLate = () => process.env.FAULTY && existsSync(log) && readFileSync(log, "utf8").split("\\n").length > 2;
    const at = (place) => { if (place === "${where}" && isLate()) { ${fault}; } };
    export default {
      ...sound,
      tools: { add: { ...sound.tools.add, execute: (...given) => (at("tool"), sound.tools.add.execute(...given)) } },
      respond: () => (at("respond"), null),
      environment: { start: () => (at("environment"), sound.environment.start()) },
    };`,
  );
  const shape = { maxTurns: 2, maxResultTokens: 200, maxSteps: 3, maxAnswerTokens: 12, branchAfter: ["result"] };
  return smallCommand({
    model: eagerModel(),
    task,
    out,
    think: false,
    maxThoughtTokens: undefined,
    ...shape,
    ...changes,
  });
}

it.each([
  ["tool", "process.exit(0)", /process.exit\(0\) was called.*\n +at .*task.mjs/],
  ["respond", "try { exit(3) } catch {}", /process.exit\(3\) was called/],
  ["tool", 'Promise.reject(new Error("lost"))', /promise was not handled: lost\n +at .*task.mjs/],
  ["environment", 'setInterval(() => { throw new Error("late") })', /not caught: late/],
  ["environment", "setInterval(() => process.exit(0))", /process.exit\(0\) was called/],
  ["tool", 'process.on("uncaughtException", () => process.exit(9)); Promise.reject(1)', /process.exit\(9\) was called/],
])("saves step 2 and exits with 1 when the %s does %s", (where, fault, message) => {
  const { words, out } = faultyRun(where, fault);
  const { status, stderr } = cli(words.slice(2), { FAULTY: "1" });
  expect(stderr).toMatch(message);
  expect(stderr).toContain("Saved step 2. Pass --resume");
  expect(status).toBe(1);
  expect(existsSync(join(out, "checkpoint-2/adapter_model.safetensors"))).toBe(true);
  expect(lines(out, "metrics.jsonl")).toHaveLength(2);
});

it("stops for a tool that throws from step 3, and keeps the steps before", () => {
  const { words } = faultyRun("tool", 'throw new Error("The database is down.")', { thoughts: 8, maxSteps: 40 });
  const { status, stderr } = cli(words.slice(2), { FAULTY: "1" });
  expect(stderr).toMatch(/"add" cannot succeed.*database is down.*\n.*\nSaved step \d/);
  expect(status).toBe(1);
});

/** Runs a program that uses the library, with `train` and `options` in scope. */
function program({ words, ...options }, body) {
  const head = `import { train } from ${JSON.stringify(resolve("dist/index.js"))}; const options = ${JSON.stringify(options)};`;
  const env = { ...process.env, FAULTY: "1" };
  return spawnSync(process.execPath, [file("program.mjs", head + body)], { encoding: "utf8", env });
}

it("rejects in the library, leaves the program its own exit, and resumes to the same weights", async () => {
  const { words, ...options } = faultyRun("tool", "process.exit(0)");
  const { status, stdout } = program(
    options,
    "await train(options).catch((e) => console.log(String(e))); process.exit(5);",
  );
  expect(stdout).toMatch(/^UserError: process.exit\(0\) was called.*\n.*\nSaved step 2/);
  expect(status).toBe(5);
  const whole = await train({ ...options, out: scratch("whole") });
  expect(contentOf(await train({ ...options, resume: true }))).toEqual(contentOf(whole));
});

it("saves, and then lets the host program's own uncaught error end it", () => {
  const run = faultyRun("nowhere", "");
  const { status, stderr } = program(
    run,
    `let step = 0;
    setInterval(() => { if (step === 2) throw new Error("the host's") });
    await train(options, { onMetrics: (line) => { step = line.step } }).catch(() => {});`,
  );
  expect(stderr).toContain("Error: the host's");
  expect(status).toBe(1);
  expect(existsSync(join(run.out, "checkpoint-2/adapter_model.safetensors"))).toBe(true);
});

it("leaves the process as it found it", async () => {
  const state = () => [process.exit, process.listeners("uncaughtException")];
  const before = state();
  expect(await withHooks({}, async () => state())).not.toEqual(before);
  expect(state()).toEqual(before);
});
