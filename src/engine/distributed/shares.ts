/** How a step's prompts are divided among ranks. */
import { range } from "../../util/numbers.js";

/** Prompts go to the ranks round-robin. With fewer prompts than ranks, the ranks that share a prompt divide its thoughts. */
export function rankOf(prompt: number, thought: number, prompts: number, ranks: number): number {
  if (prompts >= ranks) return prompt % ranks;
  return prompt + prompts * (thought % Math.ceil((ranks - prompt) / prompts));
}

/** Returns, for each prompt, the thoughts that this rank works on. */
export function ownThoughts(
  prompts: number,
  thoughts: number,
  { rank, size }: { rank: number; size: number },
): number[][] {
  return range(prompts).map((prompt) =>
    range(thoughts).filter((thought) => rankOf(prompt, thought, prompts, size) === rank),
  );
}
