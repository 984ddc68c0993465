/** The short benchmark. Each of our arms runs right beside the one of TRL's that it is compared with. */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { must } from "../dist/util/errors.js";
import { FOLDER, modelOf, output, python, runScript, typicalStep } from "./processes.js";
import { type Arm, ours, type RealJob, type Result, trl, WORKLOADS } from "./workloads.js";

/** A memory budget so small that every activation is recomputed. */
const LOW_MEMORY_GB = 1.3;
const HEADER = "\n| | step, s | sample | reference | update | peak, GB |\n| --- | --- | --- | --- | --- | --- |";

function printRow(name: string, result: Result): Result {
  const { total, sample, reference, update = total - sample } = typicalStep(result);
  const seconds = [total, sample, reference, update].map((value) => value?.toFixed(1) ?? "");
  const length = result.meanLength ? ` (${result.meanLength.toFixed(0)} tokens a response)` : "";
  console.log(`| ${[name + length, ...seconds, (result.peakBytes / 1e9).toFixed(2)].join(" | ")} |`);
  return result;
}

const time = (ours: Result, theirs: Result): number => typicalStep(theirs).total / typicalStep(ours).total;

/** `path` is GSM8K's JSON Lines. */
export function printGsm8k(path: string, threads: number): void {
  const lines = readFileSync(path, "utf8").split("\n").slice(0, 8);
  const rows = lines.map((line) => JSON.parse(line)).map((row) => ({ ...row, answer: row.answer.split("#### ")[1] }));
  const model = "HuggingFaceTB/SmolLM2-135M-Instruct";
  const job: RealJob = { model, rows, samples: 4, tokens: 192, threads, out: join(FOLDER, "gsm8k") };
  console.log(HEADER);
  const ratio = time(
    printRow("GSM8K: T4A1", JSON.parse(runScript("our-gsm8k.ts", job))),
    printRow("GSM8K: TRL 4, micro-batch 4", JSON.parse(output(python, "bench/trl_gsm8k.py", JSON.stringify(job)))),
  );
  console.log(`\nTime on GSM8K, TRL ÷ ours: ${ratio.toFixed(1)}×`);
}

export async function printHeadlines(threads: number, withEight: boolean): Promise<void> {
  const { arms: _, ...workload } = must(WORKLOADS.reference);
  const shared = { ...workload, model: await modelOf(workload.shape), device: "cpu", threads };
  const measure = (arm: Arm, prompts = 1): Result => {
    const job = { ...shared, ...arm, prompts };
    const printed =
      arm.trainer === "ours" ? runScript("our-step.ts", job) : output(python, "bench/trl_step.py", JSON.stringify(job));
    return printRow(`${prompts > 1 ? `${prompts} prompts: ` : ""}${arm.name}`, JSON.parse(printed));
  };

  console.log(HEADER);
  const trl16 = measure(trl(16, 16));
  const reference = measure({ ...ours(4, 4), steps: 4 });
  const trl4 = measure(trl(4, 4));
  const low = measure({ ...ours(4, 4, LOW_MEMORY_GB), name: `T4A4, --memory-gb ${LOW_MEMORY_GB}`, steps: 2 });
  const trlLow = measure(trl(16, 1, true));
  const eight = withEight && time(measure(ours(4, 4), 8), measure(trl(4, 4), 8));

  const ratios = {
    "Time, against TRL's 16 generations": time(reference, trl16),
    "Time, against TRL's 4": time(reference, trl4),
    ...(eight && { "Time with eight prompts, against TRL's 4": eight }),
    "Memory, against TRL's 16 in one micro-batch": trl16.peakBytes / reference.peakBytes,
    "Memory under --memory-gb, against TRL tuned for low memory": trlLow.peakBytes / low.peakBytes,
  };
  console.log("\n| | TRL ÷ ours |\n| --- | --- |");
  for (const [name, ratio] of Object.entries(ratios)) console.log(`| ${name} | ${ratio.toFixed(1)}× |`);
}
