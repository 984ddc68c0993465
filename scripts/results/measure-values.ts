/**
 * Gives each of 16 thoughts 32 answers, whose mean then stands for the thought's true value. It writes
 * results/NAME-values.json after each prompt, and goes on from there.
 *
 *     npx jiti scripts/results/measure-values.ts NAME PROMPTS
 */
import { rewardGroup } from "../../dist/objective/variance/components.js";
import { grpoWorkload } from "../../dist/train/grpo/grpo.js";
import { PromptQueue } from "../../dist/train/grpo/prompt-queue.js";
import { treeScorer } from "../../dist/train/grpo/tree-scorer.js";
import { Session } from "../../dist/train/session.js";
import { must } from "../../dist/util/errors.js";
import { readRecord, type ValuesRecord, writeRecord } from "./records.js";
import { inputsOf, sharedSettings } from "./untrained.js";

const [name, prompts] = process.argv.slice(2);
if (!name || !prompts) throw new Error("Usage: measure-values.ts NAME PROMPTS");
const [thoughts, answers] = [16, 32];
const record = readRecord<ValuesRecord>(`${name}-values`) ?? { answers, right: [] };
const inputs = await inputsOf({ ...sharedSettings(name), thoughts, answers });
const session = await Session.open(inputs, grpoWorkload(inputs));
const queue = new PromptQueue(inputs.prompts, inputs.settings.seed, record.right.length);
while (record.right.length < Number(prompts)) {
  const sampled = await session.sampler(inputs.settings).sample(queue.take(1, 1), [thoughts, answers]);
  const { tree } = must((await treeScorer(inputs, 1).score(sampled))[0]);
  record.right.push(rewardGroup(tree).map((rewards) => rewards.filter((reward) => reward === 1).length));
  writeRecord(`${name}-values`, record);
  console.log(record.right.length, String(record.right.at(-1)));
}
for (const held of [session, inputs]) held[Symbol.dispose]();
