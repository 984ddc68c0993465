/** A task with no tags, that makes its own rows: sort four numbers. */
import { createHash } from "node:crypto";
import { defineTask } from "grpo-ma";

const ROWS = { train: 1000, test: 150 };
const sorted = (numbers: number[]): number[] => numbers.toSorted((a, b) => a - b);
const numbersIn = (text: string): number[] => (text.match(/\d+/g) ?? []).map(Number);

export default defineTask<{ numbers: number[] }>({
  sections: [],
  prompt: ({ numbers }) =>
    `Sort these numbers from smallest to largest: ${numbers.join(", ")}. Reply with only the list.`,
  rewards: {
    accuracy: ({ row, answer }) => String(numbersIn(answer)) === String(sorted(row.numbers)),
    placed: ({ row, answer }) => sorted(row.numbers).filter((n, i) => numbersIn(answer)[i] === n).length / 4,
  },
  generate: (split, seed) =>
    Array.from({ length: ROWS[split] }, (_, i) => {
      const bytes = createHash("sha256")
        .update(`${split} ${split === "train" ? seed : 0} ${i}`)
        .digest();
      return { numbers: [...bytes.subarray(0, 4)].map((byte) => byte % 100) };
    }),
});
