/**
 * Prints a run's mean `accuracy` on its task's test scenes before and after training, and the gain with its 95% interval,
 * paired by scene.
 *
 *     npx jiti scripts/paired-gain.ts RUN
 */
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { generate, score } from "../dist/index.js";
import { estimate } from "../dist/report/interval.js";
import { RunFolder } from "../dist/run/run-folder.js";
import { must } from "../dist/util/errors.js";

const run = must(process.argv[2]);
const config = must(new RunFolder(run).config());
const scenes = { task: String(config.task), sceneSize: Number(config.sceneSize) };
const limits = { maxThoughtTokens: Number(config.maxThoughtTokens), maxAnswerTokens: Number(config.maxAnswerTokens) };

async function accuracies(model: string): Promise<number[]> {
  const predictions = join(mkdtempSync(join(tmpdir(), "grpo-ma-")), "predictions.jsonl");
  const responses = await generate({ model, ...scenes, ...limits, temperature: 0 });
  writeFileSync(predictions, responses.map((response) => JSON.stringify(response)).join("\n"));
  const { samples } = await score({ ...scenes, predictions });
  rmSync(join(predictions, ".."), { recursive: true });
  return samples.map(({ rewards }) => must(rewards.accuracy));
}

const before = await accuracies(String(config.model));
const after = await accuracies(join(run, `checkpoint-${config.maxSteps}`));
const gain = after.map((value, i) => value - must(before[i]));
for (const [name, values] of Object.entries({ before, after, gain })) console.log(name, estimate(values));
