/**
 * `npm run gpu`: doctor, the parity and training tests, and the benchmark, on one GPU. It uses the PyTorch that is
 * installed, so it needs no network. A stage that fails does not stop the later ones, and all end within the time limit.
 */
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { Option, program } from "commander";
import { engineCache } from "../dist/engine/runtime/tools.js";

const { device, workload, peer, minutes } = program
  .addOption(new Option("--device <device>", "cpu only tries this script out").choices(["cuda", "cpu"]).default("cuda"))
  .option("--workload <name>", "Of the benchmark", "3b-gpu")
  .option("--peer <name>", "trl or peft (default: trl if it is installed)")
  .option("--minutes <n>", "Time limit", Number, 9.5)
  .parse()
  .opts<{ device: string; workload: string; peer?: string; minutes: number }>();
if (!(minutes > 0)) program.error("--minutes must be a positive number.");
const deadline = performance.now() + 60_000 * minutes;

const peers = join(engineCache(), "peers/bin/python");
const python = process.env.GRPO_MA_PYTHON || (existsSync(peers) ? peers : "python3");
const FIND_TORCH = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])";
const libtorch = process.env.LIBTORCH || spawnSync(python, ["-c", FIND_TORCH], { encoding: "utf8" }).stdout?.trim();
if (!libtorch)
  program.error(`${python} has no PyTorch. Set GRPO_MA_PYTHON to one with PyTorch, Transformers and PEFT.`);
const env = {
  ...process.env,
  LIBTORCH: libtorch,
  GRPO_MA_PYTHON: python,
  GRPO_MA_TEST_DEVICE: device,
  HF_HUB_OFFLINE: "1",
};

const tests = (...filters: string[]): string[] => [
  ...["node_modules/.bin/vitest", "run", "--config", "scripts/gpu-tests.config.ts"],
  ...filters.map((filter) => `test/${filter}`),
];
/**
 * Each stage may take its share of the time that is left. The first stage also compiles the engine. The tests that use the
 * fast paths come before those in fp32, which use none.
 */
const STAGES = [
  { name: "doctor", share: 0.4, command: [process.execPath, "dist/cli/main.js", "doctor", "--device", device] },
  { name: "training tests", share: 0.35, command: tests("engine/device/") },
  {
    name: "parity tests",
    share: 0.25,
    command: tests("model/parity", "rollout/local-sampler", "model/nn/adamw", "model/nn/quantized", "objective/loss"),
  },
  {
    name: "benchmark",
    share: 1,
    command: [
      ...["node_modules/.bin/jiti", "bench/main.ts", workload, "--device", device],
      ...(peer ? ["--peer", peer] : []),
    ],
  },
];

/** Runs a stage in a process group of its own, so that ending the stage also ends what it has started. */
async function run([file = "", ...args]: string[], milliseconds: number): Promise<string> {
  const child = spawn(file, args, { env, stdio: ["ignore", "inherit", "inherit"], detached: true });
  const end = (): void => void (child.pid && process.kill(-child.pid, "SIGKILL"));
  const quit = (): never => {
    end();
    process.exit(130);
  };
  let isLate = false;
  const timer = setTimeout(() => {
    isLate = true;
    end();
  }, milliseconds);
  process.on("SIGINT", quit).on("SIGTERM", quit);
  const [status] = await once(child, "exit");
  process.off("SIGINT", quit).off("SIGTERM", quit);
  clearTimeout(timer);
  return status === 0 ? "passed" : isLate ? "ran out of time" : "failed";
}

const summary: string[] = [];
for (const { name, share, command } of STAGES) {
  console.log(`\n== ${name}, on ${device}\n`);
  const start = performance.now();
  const outcome = await run(command, share * (deadline - start));
  summary.push(`${name} ${outcome}, in ${((performance.now() - start) / 1000).toFixed(0)} s`);
  if (outcome !== "passed") process.exitCode = 1;
}
console.log(`\n== On ${device}: ${summary.join("; ")}.`);
