/** Checks whether this machine can train. It needs no model and no data, and a check that fails does not stop the others. */
import { createRequire } from "node:module";
import { availableParallelism, cpus, homedir, release, type } from "node:os";
import { parseSettings } from "../config/options.js";
import type { Settings, SettingsInput } from "../config/schema.js";
import { hasGpu } from "../engine/runtime/cuda.js";
import { cudaVersionsText, DeviceUnusable, openDevice } from "../engine/runtime/device.js";
import {
  allowsPath,
  arithmeticOf,
  type Engine,
  type FastPaths,
  loadedLibtorch,
  startEngine,
} from "../engine/runtime/engine.js";
import { runTool } from "../engine/runtime/tools.js";
import { Owner } from "../engine/tensor/scope.js";
import { randomModel } from "../model/random-model.js";
import { withProvenPaths } from "../policy/fast-paths.js";
import { Sandbox } from "../tasks/code/sandbox.js";
import { phraseOf } from "../util/errors.js";
import { type Hooks, type Notify, withHooks } from "../util/events.js";
import { gigabytes } from "../util/numbers.js";
import { HEADS, tokenRates, trainBesideCpu } from "./doctor/trial.js";

export type DoctorOptions = SettingsInput<"doctor">;

export interface Diagnosis {
  ok: boolean;
  /** The details hold no secret and no home folder, so they can be pasted into a bug report. */
  checks: { name: string; ok: boolean; detail: string }[];
}

/** The smallest models that are worth training need about this many bytes. */
const LEAST_MEMORY = 1e9;
/** In bf16, rounding alone moves log-probabilities by about 0.012, and the update by about 0.03 of its norm. */
const TOLERANCE = { float32: { logProbs: 1e-3, update: 1e-2 }, bfloat16: { logProbs: 0.05, update: 0.1 } };
const PATH_NAMES = { wideProduct: "fp32 logits", flash: "flash attention", graphs: "CUDA graphs" } as const;

const SHORTEST_SECRET = 6;

function systemFacts(): string {
  const { version } = createRequire(import.meta.url)("../../package.json");
  const processor = `${availableParallelism()} cores of ${cpus()[0]?.model ?? "an unknown processor"}`;
  return `grpo-ma ${version}, Node ${process.versions.node}, ${type()} ${release()} ${process.arch}, ${processor}`;
}

/** Describes the GPUs. The text is empty without nvidia-smi, which a container may lack although its GPU works. */
async function gpuFacts(): Promise<string> {
  const query = ["--query-gpu=name,compute_cap,memory.total,driver_version", "--format=csv,noheader"];
  const lines = (await runTool("nvidia-smi", query).catch(() => "")).trim().split("\n");
  return [...new Set(lines)].join("; ");
}

/** Hides secrets and the home folder, since errors from the package index and the compiler can quote both. */
export function redacted(text: string): string {
  const secrets = Object.entries(process.env).flatMap(([name, value = ""]) =>
    /TOKEN|KEY|SECRET|PASSWORD/i.test(name) && value.length >= SHORTEST_SECRET ? [value] : [],
  );
  const hidden = secrets.reduce((rest, secret) => rest.replaceAll(secret, "***"), text);
  const home = homedir().replace(/\/+$/, "");
  return (home ? hidden.replaceAll(home, "~") : hidden).replace(/(?<=:\/\/)[^/\s]+@/g, "***@");
}

/** Returns a check's detail if the check holds, and otherwise throws that detail with the cure. */
function verdict(holds: boolean, detail: string, cure: string): string {
  if (holds) return detail;
  throw new Error(`${detail}. ${cure}`);
}

async function checkDriver(started: Promise<Engine>): Promise<string> {
  const facts = hasGpu() ? await gpuFacts() : "";
  const engine = await started.catch((error: unknown) => {
    const detail =
      error instanceof DeviceUnusable ? phraseOf(error).withFlags() : "Not checked, since the engine did not start.";
    throw new Error(facts ? `${facts}. ${detail}` : detail);
  });
  if (engine.device === "cpu") return hasGpu() ? "not needed with --device cpu" : "no GPU here, so runs use the CPU";
  return [engine.device, facts, cudaVersionsText()].filter(Boolean).join(", ");
}

async function checkEngine(started: Promise<Engine>): Promise<string> {
  await started.catch((error: unknown) => {
    if (!(error instanceof DeviceUnusable)) throw new Error(`${systemFacts()}. ${phraseOf(error).withFlags()}`);
  });
  return `libtorch ${(await loadedLibtorch()).version}${process.env.LIBTORCH ? " from LIBTORCH" : ""}, ${systemFacts()}`;
}

function checkMemory({ device, memoryBudget }: Engine): string {
  const { memory } = openDevice(device, { localRank: 0, localSize: 1 });
  const detail = `a budget of ${gigabytes(memoryBudget)}, of ${gigabytes(memory)} on ${device}`;
  verdict(memoryBudget <= memory, detail, "Lower --memory-gb.");
  return verdict(
    memoryBudget >= LEAST_MEMORY,
    detail,
    "That is too little. See whether another process holds the rest.",
  );
}

function checkFastPaths(offered: Engine, proven: Engine, warnings: readonly string[], allowed?: string): string {
  if (offered.bf16 === "weights") return "the CPU kernels are in use, in float32, since this processor has no bf16";
  if (offered.bf16) return "the CPU kernels are in use, and libtorch makes the large products in bf16";
  if (offered.device === "cpu")
    return offered.kernels ? "the CPU kernels are in use" : "none: stock operators on the CPU";
  const wanted = (Object.keys(PATH_NAMES) as (keyof FastPaths)[]).filter((path) => allowsPath(allowed, path));
  if (wanted.length === 0) return "none, as --fast-paths says";
  if (!wanted.some((path) => offered[path]))
    return `none: they need bfloat16 and compute capability 8.0, and this is ${offered.dtype}`;
  const detail = wanted.map((path) => `${PATH_NAMES[path]} ${proven[path] ? "passed" : "is off"}`).join(", ");
  const allPassed = wanted.every((path) => proven[path]);
  return verdict(allPassed, detail, `Training still works, but more slowly. ${warnings.join(" ")}`);
}

/** A machine with no sandbox can train on every other task, and the code task refuses to start there. */
function checkSandbox(): Promise<string> {
  return new Sandbox(true).verify().then(
    () => "bubblewrap runs the code task's programs",
    (error: unknown) => `none, which only the code task needs. ${phraseOf(error).withFlags()}`,
  );
}

async function checkTraining(engine: Engine, signal?: AbortSignal): Promise<string> {
  const [{ logProbs, update }, most] = [await trainBesideCpu(engine, signal), TOLERANCE[arithmeticOf(engine)]];
  const detail =
    `after 2 steps of a tiny model in ${arithmeticOf(engine)}, log-probabilities are ${logProbs.toPrecision(2)} from the CPU's ` +
    `plain ones (at most ${most.logProbs}), and the update ${update.toPrecision(2)} of its norm (at most ${most.update})`;
  return verdict(logProbs <= most.logProbs && update <= most.update, detail, "Do not train here; please report this.");
}

async function checkSpeed(engine: Engine, signal?: AbortSignal): Promise<string> {
  const { sampling, training } = await tokenRates(engine, signal);
  return `${sampling.toFixed(0)} tokens a second sampled and ${training.toFixed(0)} trained, on that tiny model`;
}

function proveFastPaths(engine: Engine, notify: Notify): Promise<Engine> {
  using owner = new Owner();
  return withProvenPaths(engine, randomModel(engine, HEADS, owner).architecture, notify);
}

async function diagnose(settings: Settings<"doctor">, { onProgress, signal }: Hooks): Promise<Diagnosis> {
  const [checks, warnings]: [Diagnosis["checks"], string[]] = [[], []];
  const notify: Notify = (event) =>
    event.type === "warning" ? void warnings.push(event.message) : onProgress?.(event);
  const check = async (name: string, work: () => Promise<string>): Promise<void> => {
    const [ok, detail] = await work().then(
      (found) => [true, found] as const,
      (error: unknown) => [false, phraseOf(error).withFlags()] as const,
    );
    signal?.throwIfAborted();
    checks.push({ name, ok, detail: redacted(detail) });
  };
  const started = startEngine(settings, notify);
  const offered = await started.catch(() => undefined);
  await check("driver", () => checkDriver(started));
  await check("engine", () => checkEngine(started));
  let engine = offered;
  const onDevice = (name: string, work: (engine: Engine) => string | Promise<string>): Promise<void> =>
    check(name, async () => {
      if (!engine) throw new Error("Not checked, since there is no device to run on.");
      return work(engine);
    });
  await onDevice("memory", checkMemory);
  await check("sandbox", checkSandbox);
  await onDevice("fast paths", async (unproven) => {
    engine = await proveFastPaths(unproven, notify);
    return checkFastPaths(unproven, engine, warnings, settings.fastPaths);
  });
  await onDevice("training", (proven) => checkTraining(proven, signal));
  await onDevice("speed", (proven) => checkSpeed(proven, signal));
  return { ok: checks.every(({ ok }) => ok), checks };
}

/** Checks the driver, the engine, the memory and the sandbox, and trains a built-in tiny model beside the CPU. */
export function doctor(options: DoctorOptions = {}, hooks: Hooks = {}): Promise<Diagnosis> {
  return withHooks(hooks, (watched) => diagnose(parseSettings("doctor", options), watched));
}
