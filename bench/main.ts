/** `npm run bench -- [WORKLOAD…] [--arms NAME…]`. docs/performance.md explains the tables. */
import { existsSync } from "node:fs";
import { availableParallelism, cpus } from "node:os";
import { join } from "node:path";
import { Argument, Option, program } from "commander";
import { openModel } from "../dist/model/hub/model.js";
import { must } from "../dist/util/errors.js";
import { silent } from "../dist/util/events.js";
import { buildFolder } from "../dist/util/folders.js";
import { BESIDE_LLAMA_CPP } from "./llama-cpp.js";
import { FOLDER, output, printHeader, printRow, python, runJob, typicalStep } from "./processes.js";
import { floorSeconds, type Job, type Rates, REFERENCE, type Result, WORKLOADS } from "./workloads.js";

const workloads = new Argument("[workloads...]").choices(Object.keys({ ...WORKLOADS, ...BESIDE_LLAMA_CPP }));
const { arms, device, peer, set } = program
  .addArgument(workloads.default(["reference"]))
  .option("--arms <names...>", "Only these arms of each workload")
  .option("--set <json>", 'Changes to every arm\'s job, such as {"thoughtTokens": 32}', (text) => JSON.parse(text))
  .addOption(new Option("--device <device>").choices(["cpu", "cuda"]).default("cpu"))
  .addOption(
    new Option("--peer <name>", "The other trainer (default: trl if it is installed)").choices(["trl", "peft"]),
  )
  .parse()
  .opts<{ arms?: string[]; device: string; peer?: string; set?: Partial<Job> }>();
const place = { device, threads: availableParallelism() };

function chosen<Arm>(all: Record<string, Arm>): [string, Arm][] {
  const named = Object.entries(all).filter(([name]) => arms?.includes(name) ?? true);
  return named.length > 0 ? named : program.error(`--arms names none of ${Object.keys(all).join(", ")}.`);
}

/** A name without a slash is a shape, whose model is made once. */
async function modelOf(name: string): Promise<string> {
  if (name.includes("/")) return name;
  const model = join(FOLDER, name);
  if (!existsSync(model))
    await buildFolder(model, (folder) => void output([python(), "bench/make_model.py", name, folder]));
  return model;
}

/** The floor knows nothing of images, natural lengths or options. The machine's rates are measured right after the arm. */
async function floorOf(job: Job, seconds: number): Promise<string> {
  if (job.trainer !== "ours" || job.imageTokens || job.rows || job.onlySamples || job.options || job.env) return "";
  const rates = runJob<Rates>(place);
  const floor = floorSeconds((await openModel(job.model, undefined, silent)).architecture, job, rates);
  const at = `${(rates.flops / 1e9).toFixed(0)} GFLOP/s and ${(rates.bandwidth / 1e9).toFixed(1)} GB/s`;
  return `${(seconds / floor).toFixed(2)}× ${floor.toFixed(2)} s, at ${at}`;
}

async function timeSteps(workload: string): Promise<void> {
  const jobs = chosen(await must(WORKLOADS[workload])());
  const columns = [
    "step, s",
    "sample",
    "reference",
    "the rest",
    "time ÷ first row",
    "peak, GB",
    "planned, GB",
    "÷ floor",
  ];
  printHeader(workload, "arm", ...columns);
  let first: Result | undefined;
  for (const [name, changes] of jobs) {
    const job = { ...REFERENCE, ...changes, ...set, ...place };
    job.model = await modelOf(job.model);
    const result = runJob(job, peer);
    first ??= result;
    const { total, sample, reference } = typicalStep(result);
    const notes = [result.version, result.meanLength && `${result.meanLength.toFixed(0)} tokens a response`];
    const times = [total, sample, reference, total - sample - (reference ?? 0)];
    printRow(
      [name, ...notes.filter(Boolean)].join("; "),
      ...times.map((seconds) => seconds?.toFixed(2) ?? ""),
      `${(total / typicalStep(first).total).toFixed(2)}×`,
      ...[result.peakBytes, result.estimatedBytes].map((bytes) => (bytes ? (bytes / 1e9).toFixed(2) : "")),
      await floorOf(job, total),
    );
  }
}

console.log(`${cpus()[0]?.model}, ${place.threads} threads, Node ${process.versions.node}, device ${device}`);
for (const workload of program.processedArgs[0] as string[])
  await (BESIDE_LLAMA_CPP[workload]?.(chosen, place.threads) ?? timeSteps(workload));
