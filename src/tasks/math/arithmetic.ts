/** Generated sums of four digits. A small model gets them right only by adding one number at a time. */

import { demonstrate } from "../../scoring/sections.js";
import type { BuiltIn } from "../../scoring/task.js";
import { range, sum } from "../../util/numbers.js";
import { keyedInteger, Random } from "../../util/random.js";
import { answerOnly, numberRewards } from "./math.js";
import { type MathRow, parseNumberRow } from "./math-rows.js";

const ROWS = { train: 2000, test: 300 };
const TERMS = 4;

/** A row as GSM8K has them: the working, then the value. */
function problem(terms: readonly number[]): { question: string; answer: string } {
  const upTo = (count: number): number => sum(terms.slice(0, count));
  const steps = range(terms.length - 1, 1).map((i) => `${upTo(i)} + ${terms[i]} = ${upTo(i + 1)}`);
  return {
    question: `Add up ${terms.slice(0, -1).join(", ")} and ${terms.at(-1)}.`,
    answer: `${steps.join(", ")} #### ${sum(terms)}`,
  };
}

/** The prompt's worked example. It has one term fewer than the problems, so it gives none of them away. */
const EXAMPLE = parseNumberRow(problem([2, 3, 4]));

function generate(split: "train" | "test", seed: number): ReturnType<typeof problem>[] {
  const random = new Random(["arithmetic", split, split === "train" ? seed : 0]);
  const found = new Map<string, number[]>();
  while (found.size < ROWS[split]) {
    const terms = range(TERMS).map(() => random.integer(1, 9));
    // The split goes by the sorted terms, so no training problem is a test problem in another order.
    const isTest = keyedInteger(["split", ...terms.toSorted()]) % 5 === 0;
    if (isTest === (split === "test")) found.set(String(terms), terms);
  }
  return Array.from(found.values(), problem);
}

const WITH_THOUGHT = "Work step by step inside <think></think>. Put the number inside <answer></answer>.";

export const arithmetic: BuiltIn<MathRow> = ({ think }) => {
  const sections = think ? ["think", "answer"] : ["answer"];
  const demonstration = (row: MathRow): string => demonstrate(sections, { think: row.working, answer: row.answer });
  return {
    sections,
    schema: { parse: parseNumberRow },
    prompt: (row) => [
      { role: "system", content: think ? WITH_THOUGHT : answerOnly("number") },
      { role: "user", content: EXAMPLE.question },
      { role: "assistant", content: demonstration(EXAMPLE) },
      { role: "user", content: row.question },
    ],
    rewards: numberRewards(sections),
    demonstration,
    generate,
  };
};
