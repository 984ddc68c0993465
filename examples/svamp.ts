/**
 * Word problems in the paper's form for maths: a plan, then the working, then the number. The tree splits after the plan,
 * so the answers under a thought do their own sums. Rows are SVAMP's (Patel et al., 2021): `Body`, `Question`, `Answer`.
 */
import { defineTask } from "grpo-ma";

/** A small model needs the form shown. These are no rows of SVAMP. */
const EXAMPLES = [
  ["A pond had 12 ducks. 5 flew away. How many ducks are left?", "Subtract those that flew away.", "12 - 5 = 7"],
  ["A shelf has 4 boxes with 6 mugs in each. How many mugs are there?", "Multiply boxes by mugs.", "4 * 6 = 24"],
  ["Ann read 9 pages, and then 8 more. How many pages did she read?", "Add the two amounts.", "9 + 8 = 17"],
  ["18 plums are shared by 3 boys. How many does each get?", "Divide plums by boys.", "18 / 3 = 6"],
] as const;

export default defineTask<{ Body: string; Question: string; Answer: number }>({
  sections: ["analysis", "process", "answer"],
  pure: true,
  prompt: ({ Body, Question }) => [
    { role: "system", content: "Plan without calculating, then calculate, then give the number." },
    ...EXAMPLES.flatMap(([question, plan, working]) => [
      { role: "user", content: question },
      {
        role: "assistant",
        content: `<analysis>${plan}</analysis><process>${working}</process><answer>${working.split("= ")[1]}</answer>`,
      },
    ]),
    { role: "user", content: `${Body.replace(/\.?$/, ".")} ${Question}` },
  ],
  rewards: { accuracy: ({ row, answer }) => answer !== "" && Number(answer) === row.Answer },
});
