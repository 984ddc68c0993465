/**
 * Word problems whose numbers are too large for a small model to work out, and a calculator that it may call.
 * recipes/calculator.yaml trains on them, and docs/agents.md has the results.
 */
import { createHash } from "node:crypto";
import { defineTask } from "grpo-ma";

const ROWS = { train: 2000, test: 100 };
const PROBLEMS: ((a: number, b: number, c: number) => [question: string, answer: number])[] = [
  (a, b, c) => [`I have ${b} boxes of ${a} nails, and use ${c} nails. How many are left?`, a * b - c],
  (a, b, c) => [`Each of ${b} shops gets ${a} pens and ${c} pencils. How many items is that?`, b * (a + c)],
  (a, b, c) => [`A bike costs $${a}, less a discount of $${c}. What do ${b} bikes cost?`, b * (a - c)],
  (a, b, c) => [`A hall has ${c} loose chairs and ${b} blocks of ${a}. How many chairs is that?`, a * b + c],
];

const calculate = {
  description: "Evaluates arithmetic.",
  inputSchema: { type: "object", properties: { expression: { type: "string" } }, required: ["expression"] },
  execute({ expression }: { expression: string }): number {
    // With no letters, the model's text cannot name anything in this process.
    if (!/^[\d\s.+\-*/()]+$/.test(expression)) throw new Error("Use only numbers, + - * / and brackets.");
    return Function(`"use strict"; return ${expression}`)();
  },
};

export default defineTask<{ question: string; answer: number }>({
  prompt: (row) => row.question,
  tools: { calculate },
  sections: [],
  pure: true,
  rewards: {
    // The model's last turn must have no call left in it, and the answer among its numbers.
    accuracy: ({ row, answer, messages }) =>
      !messages.at(-1)?.tool_calls && (answer.replaceAll(",", "").match(/\d+/g) ?? []).some((n) => +n === row.answer),
  },
  generate: (split, seed) =>
    Array.from({ length: ROWS[split] }, (_, i) => {
      const bytes = createHash("sha256")
        .update(`${split} ${split === "train" ? seed : 0} ${i}`)
        .digest();
      // The first number is odd in the test rows alone.
      const a = 1000 + 2 * (bytes.readUInt16LE(0) % 4500) + Number(split === "test");
      const [b, c] = [12 + (bytes.readUInt8(2) % 88), 100 + (bytes.readUInt16LE(3) % 900)];
      const [question, answer] = PROBLEMS[i % PROBLEMS.length]?.(a, b, c) ?? ["", 0];
      return { question, answer };
    }),
});
