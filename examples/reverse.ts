/**
 * A task of your own: a plain object, with no import from grpo-ma.
 *
 *     grpo-ma train --model MODEL --task examples/reverse.ts --data words.jsonl --out runs/reverse
 *
 * Each line of words.jsonl looks like {"words": ["red", "green", "blue"]}.
 */
interface Row {
  words: (string | number)[];
}

// An answer is text, so a number in the row must become text before the two are compared.
const reversed = (row: Row): string[] => row.words.map(String).toReversed();

export default {
  prompt: (row: Row): string =>
    `Write these words in reverse order: ${row.words.join(" ")}\n` +
    "Think inside <think></think>, then give the words inside <answer></answer>.",
  rewards: {
    accuracy: ({ row, answer }: { row: Row; answer: string }): boolean => answer === reversed(row).join(" "),
    // Partial credit gives a weak model something to climb.
    placed: ({ row, answer }: { row: Row; answer: string }): number =>
      reversed(row).filter((word, i) => answer.split(/\s+/)[i] === word).length / row.words.length,
  },
  weights: { placed: 0.5 },
};
