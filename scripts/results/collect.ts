/**
 * Adds the finished runs of runs/studies/NAME to results/NAME.json.
 *
 *     npx jiti scripts/results/collect.ts NAME
 */
import { readArms } from "../../dist/report/comparison.js";
import { readStudy } from "../../dist/run/study.js";
import { must } from "../../dist/util/errors.js";
import { mean } from "../../dist/util/numbers.js";
import { machine, readRecord, type StudyRecord, writeRecord } from "./records.js";

const name = process.argv[2];
const folder = `runs/studies/${name}`;
const study = readStudy(folder);
if (!name || !study) throw new Error("Usage: collect.ts NAME, after compare recipes/studies/NAME.yaml");
const record = readRecord<StudyRecord>(name) ?? {};
for (const arm of readArms(folder, study)) {
  for (const { seed, history, scores, config } of arm.finished) {
    const { gradientSpikes, noZeroRate } = history.diagnostics();
    const size = (side: "thoughts" | "answers"): number =>
      config?.[side] === "auto" ? mean(history.metric(side).y) : Number(config?.[side]);
    record[arm.name] = {
      ...record[arm.name],
      [seed]: {
        machine: machine(),
        scores: scores.x.map((step, i) => [step, history.secondsAt(step), must(scores.y[i])]),
        gradientSpikes,
        noZeroRate,
        thoughts: size("thoughts"),
        answers: config?.algorithm === "grpo" || config?.think === false ? 1 : size("answers"),
      },
    };
  }
}
writeRecord(name, record);
