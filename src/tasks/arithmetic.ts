/** Generated stories of gains and losses. A small model gets them right by working one step at a time. */
import { range } from "../base/numbers.js";
import { keyedInteger, Random } from "../base/random.js";
import { DEFAULT_SECTIONS } from "./format.js";
import { type MathRow, numberRewards, parseMathRow } from "./math.js";
import type { Task } from "./task.js";

const ROWS = { train: 4000, test: 300 };
const CHANGES = 2;
const NAMES = ["Mia", "Tom", "Ana", "Ben", "Eva", "Sam", "Lily", "Omar", "Nina", "Leo"];
const THINGS = ["apples", "coins", "books", "cards", "shells", "pens", "stamps", "marbles"];
const GAINS = ["buys # more", "finds # more", "gets # more", "wins # more"];
const LOSSES = ["loses #", "sells #", "gives away #", "drops #"];

const EXAMPLE = {
  question: "Kim has 40 beads. Kim loses 6. Then Kim finds 3 more. How many beads does Kim have now?",
  working: "40 - 6 = 34, 34 + 3 = 37",
  answer: "37",
};

function story(random: Random): { question: string; answer: string; sum: string } {
  const [name, things] = [random.pick(NAMES), random.pick(THINGS)];
  let count = random.integer(5, 30);
  const [sentences, sum, steps] = [[`${name} has ${count} ${things}.`], [String(count)], [] as string[]];
  for (const i of range(CHANGES)) {
    const amount = random.integer(2, 9);
    const gains = amount >= count || random.integer(0, 1) === 0;
    const change = `${gains ? "+" : "-"} ${amount}`;
    const after = gains ? count + amount : count - amount;
    sentences.push(
      `${i > 0 ? "Then " : ""}${name} ${random.pick(gains ? GAINS : LOSSES).replace("#", String(amount))}.`,
    );
    steps.push(`${count} ${change} = ${after}`);
    sum.push(change);
    count = after;
  }
  const question = `${sentences.join(" ")} How many ${things} does ${name} have now?`;
  return { question, answer: `${steps.join(", ")} #### ${count}`, sum: sum.join(" ") };
}

const demonstration = (row: MathRow): string => `<think>${row.working}</think><answer>${row.answer}</answer>`;

export const arithmetic: Task<MathRow> = {
  schema: { parse: parseMathRow },
  prompt: (row) => [
    { role: "system", content: "Work step by step inside <think></think>. Put the number inside <answer></answer>." },
    { role: "user", content: EXAMPLE.question },
    { role: "assistant", content: demonstration(EXAMPLE) },
    { role: "user", content: row.question },
  ],
  rewards: numberRewards([...DEFAULT_SECTIONS]),
  demonstration,
  generate(split, seed) {
    // A fifth of all sums is kept for testing, so no training story has a test story's numbers in other words.
    const random = new Random(["arithmetic", split, split === "train" ? seed : 0]);
    const rows = new Map<string, ReturnType<typeof story>>();
    while (rows.size < ROWS[split]) {
      const row = story(random);
      const isTest = keyedInteger(["split", row.sum]) % 5 === 0;
      if (isTest === (split === "test")) rows.set(isTest ? row.sum : row.question, row);
    }
    return [...rows.values()];
  },
};
