/** The least time that a step can take on a machine, if it makes each of its passes once over each distinct token. */

import type { Architecture } from "../dist/model/architecture.js";
import { sum } from "../dist/util/numbers.js";
import { RANK, type Workload } from "./workloads.js";

export interface Machine {
  flops: number;
  /** The memory's bandwidth, in bytes a second. */
  bandwidth: number;
}

export function floorSeconds(
  a: Architecture,
  { prompts, promptTokens, thoughtTokens, answerTokens }: Workload,
  { thoughts, answers }: { thoughts: number; answers: number },
  { flops, bandwidth }: Machine,
): number {
  const shapes = [...a.modules.linears.values()];
  const [blocks, lora, head] = [
    sum(shapes.map(([o, i]) => o * i)),
    RANK * sum(shapes.flat()),
    a.vocabSize * a.hiddenSize,
  ];
  const queries = sum([...a.modules.linears].map(([name, [outputs]]) => (name.endsWith("q_proj") ? outputs : 0)));
  const levels = [
    { rows: prompts, length: promptTokens, before: 0, head: 0 },
    { rows: prompts * thoughts, length: thoughtTokens, before: promptTokens, head },
    { rows: prompts * thoughts * answers, length: answerTokens, before: promptTokens + thoughtTokens, head },
  ];
  return sum(
    levels.map(({ rows, length, before, head }) => {
      const attention = 2 * queries * (before + length / 2);
      const seconds = (multiplies: number): number => (2 * multiplies * rows * length) / flops;
      const forward = seconds(blocks + head + lora + attention);
      // Each decoding step reads the bf16 weights and the fp32 adapter at least once.
      const reading = head === 0 ? 0 : (length * (2 * (blocks + head) + 4 * lora)) / bandwidth;
      const [reference, backward] = [
        seconds(blocks + head + attention),
        seconds(blocks + head + 2 * lora + 2 * attention),
      ];
      return Math.max(forward, reading) + reference + forward + backward;
    }),
  );
}
