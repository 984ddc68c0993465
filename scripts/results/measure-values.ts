/**
 * Gives each of 16 thoughts 32 answers, whose mean then stands for the thought's true value. It writes
 * results/NAME-values.json after each prompt, and goes on from there.
 *
 *     npx jiti scripts/results/measure-values.ts NAME PROMPTS
 */
import { rewardGroup } from "../../dist/objective/variance/components.js";
import { PromptQueue } from "../../dist/train/schedule.js";
import { TreeSampler } from "../../dist/train/tree-sampling.js";
import { must } from "../../dist/util/errors.js";
import { readRecord, type ValuesRecord, writeRecord } from "./records.js";
import { openUntrained, sharedSettings } from "./untrained.js";

const [name, prompts] = process.argv.slice(2);
if (!name || !prompts) throw new Error("Usage: measure-values.ts NAME PROMPTS");
const [thoughts, answers] = [16, 32];
const record = readRecord<ValuesRecord>(`${name}-values`) ?? { answers, right: [] };
const opened = await openUntrained({ ...sharedSettings(name), thoughts, answers });
const { training, model } = opened;
const sampler = new TreeSampler(training, model);
const queue = new PromptQueue(training.prompts, training.settings.seed, record.right.length);
while (record.right.length < Number(prompts)) {
  const { tree } = must((await sampler.scoredTrees(queue.take(1, 1), [thoughts, answers]))[0]);
  record.right.push(rewardGroup(tree).map((rewards) => rewards.filter((reward) => reward === 1).length));
  writeRecord(`${name}-values`, record);
  console.log(record.right.length, String(record.right.at(-1)));
}
opened[Symbol.dispose]();
