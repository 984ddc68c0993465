/** A user's program that is compiled and never run. A line under `@ts-expect-error` must fail to compile. */
import { tool } from "ai";
import { tool as tool7 } from "ai7";
import type * as library from "grpo-ma";
import { compare, defineTask, evaluate, generate, groupJudge, inspect, score, sft, type Task, train } from "grpo-ma";
import { expectTypeOf } from "vitest";
import { z } from "zod";
import { z as z3 } from "zod/v3";

interface Row {
  question: string;
  answer: number;
}
const prompt = (row: Row) => row.question;
const rewards = { accuracy: () => 1 };
const run = { model: "m", out: "o" };
const rows: Row[] = [{ question: "q", answer: 1 }];

// A tool's input follows its schema.
const inputSchema = z.object({ a: z.number(), unit: z.string().default("m") });
const annotated = defineTask({
  prompt: (row: Row) => row.question,
  tools: {
    four: {
      inputSchema,
      needsApproval: ({ a }) => a > 1,
      execute(input, { row }) {
        expectTypeOf(input).toEqualTypeOf<{ a: number; unit: string }>();
        expectTypeOf(row).toEqualTypeOf<Row>();
      },
    },
    three: {
      inputSchema: z3.object({ b: z3.string() }),
      execute: (input) => expectTypeOf(input).toEqualTypeOf<{ b: string }>(),
    },
    json: { inputSchema: { type: "object" }, execute: (input) => expectTypeOf(input).toBeAny() },
    sdk: tool({ inputSchema, execute: async ({ a }) => a }),
    sdk7: tool7({ inputSchema, execute: async ({ a }) => a }),
  },
  rewards: { accuracy: ({ row }) => !!expectTypeOf(row).toEqualTypeOf<Row>() },
  batchRewards: { batch: (all) => all.map(({ row }) => ({ name: "n", score: row.answer })) },
  groupRewards: {
    rank: async (all) => all.map(({ row }) => !!expectTypeOf(row).toEqualTypeOf<Row>()),
    judge: groupJudge({ baseURL: process.env.URL, model: "m", rubric: (row) => row.question }),
  },
  weights: { accuracy: 1, batch: 2, rank: 3, judge: 4 },
  pure: ["accuracy"],
});
// @ts-expect-error: the schema has no `b`.
defineTask({ prompt, rewards, tools: { t: { inputSchema, execute: ({ b }) => b } } });
// @ts-expect-error: `a` is a number.
defineTask({ prompt, rewards, tools: { t: { inputSchema, execute: ({ a }: { a: string }) => a } } });

// Weights follow the rewards' names.
// @ts-expect-error: a misspelt name
defineTask({ prompt, rewards: { accuracy: ({ answer }) => answer === "" }, weights: { acuracy: 1 } });
// @ts-expect-error: a misspelt name
defineTask({ prompt, groupRewards: { rank: (all) => all.map(() => 1) }, weights: { rnak: 1 } });
// @ts-expect-error: a misspelt name
defineTask({ prompt, rewards, pure: ["acuracy"] });
// @ts-expect-error: a misspelt key
defineTask({ prompt, rewards, wieghts: {} });
// @ts-expect-error: a score is not text.
defineTask({ prompt, rewards: { accuracy: () => ({ score: "1" }) } });
// @ts-expect-error: a group reward returns a list.
defineTask({ prompt, groupRewards: { rank: () => 1 } });
defineTask({ prompt, rewards: {} as Record<string, () => number>, weights: { any: 1 } });

// The row's type may be given, come from a schema, or be left open.
const given = defineTask<Row>({
  prompt: (row) => row.question,
  tools: { t: { inputSchema, execute: ({ a }, { row }) => a + row.answer } },
  rewards: { accuracy: ({ row }) => row.answer },
  weights: { accuracy: 2 },
});
const checked = defineTask({
  schema: z.object({ question: z.string(), answer: z.number() }),
  prompt: (row) => row.question,
  rewards: { accuracy: ({ row }) => !!expectTypeOf(row.answer).toBeNumber() },
  weights: { accuracy: 2 },
});
const open = defineTask({ prompt: (row) => row.anything, rewards: { accuracy: ({ row }) => row.other } });
const schema = z.object({ question: z.string(), answer: z.string().transform(Number) });
const converting = defineTask({ schema, prompt: (row) => row.question, rewards });
export const tasks: Task<Row>[] = [annotated, given, checked, converting];
export const reused = defineTask({ ...given, rewards: { ...given.rewards, more: () => 1 }, weights: { accuracy: 1 } });

const program = defineTask({
  rollout: ({ row }: library.RolloutCall<Row>) => row.question,
  rewards: { accuracy: ({ row }) => !!expectTypeOf(row).toEqualTypeOf<Row>() },
});
// @ts-expect-error: a missing field
train({ ...run, task: program, data: [{ question: "q" }] });

// Rows follow the task's row.
train({ ...run, task: annotated, data: rows, evalData: { dev: rows, test: "test.jsonl" } });
train({ ...run, task: checked, data: ["a.jsonl", "b.jsonl"], evalData: rows });
sft({ ...run, task: given, data: [{ question: "q", answer: 1, completion: "1" }] });
train({ ...run, task: given, data: [{ Body: "q", answer: 1 }], columns: { question: "Body" } });
train({ ...run, task: converting, data: [{ question: "q", answer: "1" }] });
train({ ...run, task: defineTask<Row>({ schema, prompt, rewards }), data: [{ question: "q", answer: "1" }] });
train({ ...run, task: open, data: [{ any: 1 }] });
train({ ...run, task: "math", data: rows });
train({ ...run, task: { prompt: (row) => row.text, rewards }, data: [{ text: "t" }] });
compare({ ...run, task: given, data: rows, thoughts: [2, 4], arms: { a: { data: "a.jsonl" } } });
// @ts-expect-error: a misspelt field
train({ ...run, task: annotated, data: [{ qestion: "q", answer: 1 }] });
// @ts-expect-error: a field of the wrong type
inspect({ ...run, task: given, data: [{ question: "q", answer: "1" }] });
// @ts-expect-error: a missing field
evaluate({ model: "m", task: checked, data: [{ question: "q" }] });
// @ts-expect-error: a missing field
generate({ model: "m", task: { prompt, rewards }, data: [{ question: "q" }] });
// @ts-expect-error: a missing field
score({ task: given, data: [{ answer: 1 }], predictions: "p.jsonl" });
// @ts-expect-error: a missing field
train({ ...run, task: given, data: rows, evalData: { dev: [{ question: "q" }] } });
// @ts-expect-error: a misspelt option
train({ ...run, task: given, maxStep: 1 });

// `withSamples: true` gives samples.
const evaluation = { model: "m", task: given, data: rows };
expectTypeOf((await evaluate({ ...evaluation, withSamples: true })).samples).toEqualTypeOf<library.EvaluatedRow[]>();
// @ts-expect-error: there may be no samples.
(await evaluate(evaluation)).samples.length;

// The options and results have names.
const options: library.TrainOptions<Row> = { ...run, task: given, data: rows };
train({ ...options, maxSteps: 1 });
export type Named = [library.Evaluation, library.Scores, library.Model, library.Plan, library.CompareOptions];
