/**
 * A task where thoughts matter and answers are noisy: the sum of four products of digits. The thought multiplies, and adds
 * in pairs. It leaves the last sum to the answer, so a small model can err in either.
 */
import { createHash } from "node:crypto";
import { defineTask } from "grpo-ma";

const ROWS = { train: 100_000, test: 500 };
const bytesOf = (text: string): Buffer => createHash("sha256").update(text).digest();
const pairsOf = (terms: number[]): [number, number][] =>
  terms.flatMap((term, i) => (i % 2 === 0 ? [[term, terms[i + 1] ?? 0]] : []));
const productsOf = (digits: number[]): number[] => pairsOf(digits).map(([a, b]) => a * b);
const sumsOf = (terms: number[]): number[] => pairsOf(terms).map(([a, b]) => a + b);

export default defineTask<{ digits: number[] }>({
  prompt: ({ digits }) =>
    pairsOf(digits)
      .map((pair) => pair.join("*"))
      .join("+"),
  rewards: { accuracy: ({ row, answer }) => answer === String(productsOf(row.digits).reduce((a, b) => a + b)) },
  demonstration({ digits }) {
    const products = productsOf(digits);
    const halves = sumsOf(products);
    const answer = `<answer>${sumsOf(halves)}</answer>`;
    // A quarter have no thought, so that one warmed-up model can also start a run with --no-think.
    return bytesOf(String(digits)).readUInt8() < 64
      ? answer
      : `<think>${products.join("+")}=${halves.join("+")}</think>${answer}`;
  },
  generate(split, seed) {
    const rows: { digits: number[] }[] = [];
    for (let i = 0; rows.length < ROWS[split]; i++) {
      const bytes = bytesOf(`${split} ${split === "train" ? seed : 0} ${i}`);
      const digits = [...bytes.subarray(0, 8)].map((byte) => 2 + (byte % 8));
      // The split goes by the sorted digits, so no training problem is a test problem in another order.
      if (bytesOf(String(digits.toSorted())).readUInt8() < 32 === (split === "test")) rows.push({ digits });
    }
    return rows;
  },
});
