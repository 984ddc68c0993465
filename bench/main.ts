import { existsSync, readFileSync } from "node:fs";
import { availableParallelism, cpus } from "node:os";
import { join } from "node:path";
import { Option, program } from "commander";
import { openModel } from "../dist/model/hub/model.js";
import { must } from "../dist/util/errors.js";
import { silent } from "../dist/util/events.js";
import { writeJson } from "../dist/util/files.js";
import { floorSeconds, type Machine } from "./floor.js";
import { printGsm8k, printHeadlines } from "./headlines.js";
import { FOLDER, modelOf, output, python, runScript, typicalStep } from "./processes.js";
import { type Arm, type Job, type Result, WORKLOADS, type Workload } from "./workloads.js";

const names = new Option("--workloads <names...>").choices([...Object.keys(WORKLOADS), "ranks"]);
const {
  workloads,
  device,
  peer: askedPeer,
  resume,
  short,
  eightPrompts = false,
  gsm8k,
} = program
  .addOption(names.default(["reference", "long-prompt", "eight-prompts", "vision", "ranks"]))
  .addOption(new Option("--device <device>").choices(["cpu", "cuda"]).default("cpu"))
  .addOption(
    new Option("--peer <name>", "What runs beside us (default: trl if it is installed)").choices(["trl", "peft"]),
  )
  .option("--short", "Only the headline ratios, from one interleaved run on the CPU")
  .option("--eight-prompts", "With --short: also a step of eight prompts, which takes TRL six minutes")
  .option("--gsm8k <file>", "Only a step of a pretrained model on GSM8K's JSON Lines, or that too with --short")
  .option("--resume", `Use the results already in ${FOLDER}/results, and measure only the others`)
  .parse()
  .opts<{
    workloads: string[];
    device: string;
    peer?: string;
    resume?: boolean;
    short?: boolean;
    eightPrompts?: boolean;
    gsm8k?: string;
  }>();
const threads = availableParallelism();

const FIND_PEER =
  "import importlib.util as u; print('trl' if u.find_spec('trl') and u.find_spec('datasets') else 'peft')";
const peer = askedPeer ?? output(python, "-c", FIND_PEER);
function measure(name: string, job: Job): Result {
  const path = join(FOLDER, "results", `${device}-${name}-${job.name.replace(/\W+/g, "-")}.json`);
  if (!resume || !existsSync(path)) {
    console.error(`Measuring ${name}: ${job.name}`);
    const printed =
      job.trainer === "ours"
        ? runScript("our-step.ts", job)
        : output(python, `bench/${peer}_step.py`, JSON.stringify(job));
    console.error(printed);
    writeJson(path, JSON.parse(printed));
  }
  return JSON.parse(readFileSync(path, "utf8"));
}

/** Times ranks of one thread each, on the reference workload. */
async function reportRanks(): Promise<void> {
  const { arms, ...workload } = must(WORKLOADS.reference);
  const shared = { ...workload, ...must(arms[0]), model: await modelOf(workload.shape), device, threads: 1, steps: 3 };
  const shapes = [
    [1, 1],
    [2, 2],
    [1, 2],
  ] as const;
  const rates = shapes.map(([ranks, prompts]) => {
    const job = { ...shared, name: `${ranks} ranks ${prompts} prompts`, prompts, ranks };
    return prompts / typicalStep(measure("ranks", job)).total;
  });
  console.log("\nranks: T4A4 on the reference workload, one thread for each rank\n");
  console.log(
    "| ranks | prompts a step | step, s | prompts a minute | ÷ the first row |\n| --- | --- | --- | --- | --- |",
  );
  for (const [i, [ranks, prompts]] of shapes.entries()) {
    const rate = must(rates[i]);
    console.log(
      `| ${ranks} | ${prompts} | ${(prompts / rate).toFixed(1)} | ${(60 * rate).toFixed(2)} | ${(rate / must(rates[0])).toFixed(2)}× |`,
    );
  }
}

async function report(name: string, { arms, ...workload }: Workload, machine: Machine): Promise<void> {
  const model = await modelOf(workload.shape);
  const { architecture } = await openModel(model, undefined, silent);
  // The loop in Transformers and PEFT takes no images.
  const possible = arms.filter((arm) => arm.trainer === "ours" || peer === "trl" || !workload.imageTokens);
  const named = possible.map((arm) =>
    peer === "trl" ? arm : { ...arm, name: arm.name.replace("TRL", "Transformers and PEFT") },
  );
  const results = named.map((arm): [Arm, Result] => [
    arm,
    measure(name, { ...workload, ...arm, model, device, threads }),
  ]);
  const [, first] = must(results[0]);
  const shown = (value: number | undefined): string => value?.toFixed(device === "cpu" ? 1 : 2) ?? "";
  const rows = results.map(([arm, result]) => {
    const { total, sample, reference, update } = typicalStep(result);
    const floor =
      arm.trainer === "ours" && !workload.imageTokens
        ? floorSeconds(architecture, { ...workload, arms }, arm, machine)
        : undefined;
    const times = [total, sample, reference, update ?? total - sample].map(shown);
    const ratios = [total / typicalStep(first).total, result.peakBytes / first.peakBytes].map(
      (ratio) => `${ratio.toFixed(2)}×`,
    );
    return [
      arm.name,
      ...times,
      (result.peakBytes / 1e9).toFixed(2),
      ...ratios,
      floor ? `${shown(floor)} (${(total / floor).toFixed(2)}×)` : "",
    ];
  });
  const header = [
    "",
    "step, s",
    "sample",
    "reference",
    "update",
    "peak, GB",
    "time ÷ T4A4",
    "memory ÷ T4A4",
    "floor, s",
  ];
  const versions = new Set(results.flatMap(([, result]) => result.version ?? []));
  const { shape, prompts, promptTokens, thoughtTokens, answerTokens } = workload;
  const title = `${name}: ${shape}, ${prompts} × (${workload.imageTokens ? `${workload.imageTokens} + ` : ""}${promptTokens} + ${thoughtTokens} + ${answerTokens}) tokens`;
  console.log(`\n${[title, ...versions].join("; ")}\n`);
  for (const row of [header, header.map(() => "---"), ...rows]) console.log(`| ${row.join(" | ")} |`);
}

const machine: Machine = JSON.parse(runScript("machine.ts", { device, threads }));
const rates = `${(machine.flops / 1e9).toFixed(0)} GFLOP/s, ${(machine.bandwidth / 1e9).toFixed(1)} GB/s`;
console.log(`${cpus()[0]?.model}, ${threads} threads, Node ${process.versions.node}, device ${device}: ${rates}`);
if (short) await printHeadlines(threads, eightPrompts);
if (gsm8k) printGsm8k(gsm8k, threads);
for (const name of short || gsm8k ? [] : workloads)
  await (name === "ranks" ? reportRanks() : report(name, must(WORKLOADS[name]), machine));
