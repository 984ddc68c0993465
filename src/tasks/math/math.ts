/** The `math` task: its prompt, its rewards and its demonstration. */
import { finalBoxes } from "../../scoring/boxes.js";
import { afterThought, demonstrate, isWellFormed, lastSection, PROSE, sectionsIn } from "../../scoring/sections.js";
import type { BuiltIn, Reward, Sample } from "../../scoring/task.js";
import type { Verdict } from "./equivalence.js";
import { grade } from "./grader.js";
import { type MathRow, parseMathRow } from "./math-rows.js";
import { parseNumber, sameNumber } from "./number.js";

type Rewards = Record<"format" | "accuracy", Reward<MathRow>>;

function answerIn(completion: string, sections: readonly string[]): string {
  const inProse = sections.includes(PROSE);
  return (inProse ? finalBoxes(afterThought(completion, sections)) : lastSection(completion, "answer")) ?? "";
}

/** The rewards of a task whose answer is one rational number. */
export function numberRewards(sections: string[]): Rewards {
  return {
    format: ({ completion }) =>
      isWellFormed(completion, sections) && parseNumber(answerIn(completion, sections)) !== undefined,
    accuracy: ({ completion, row }) => sameNumber(answerIn(completion, sections), row.answer),
  };
}

function gradedRewards(sections: string[]): Rewards {
  // Both rewards need the verdict, so it is kept and the answer is graded once.
  const verdicts = new WeakMap<object, Promise<Verdict>>();
  function verdictOf(sample: Sample<MathRow>): Promise<Verdict> {
    const verdict = verdicts.get(sample) ?? grade(answerIn(sample.completion, sections), sample.row.answer);
    verdicts.set(sample, verdict);
    return verdict;
  }
  return {
    format: async (sample) => isWellFormed(sample.completion, sections) && (await verdictOf(sample)).fits,
    accuracy: async (sample) => (await verdictOf(sample)).isRight,
  };
}

const withThought = (result: string): string =>
  "Reply in three parts. Inside <analysis></analysis>, plan the solution without calculating or giving the answer. " +
  `Inside <process></process>, carry the plan out. Inside <answer></answer>, put the final ${result} alone.`;
export const answerOnly = (result: string): string => `Reply with the final ${result} alone, inside <answer></answer>.`;
const IN_A_BOX = "Put your final answer within \\boxed{}.";

export const math: BuiltIn<MathRow> = (options) => {
  const sections = sectionsIn(options, ["analysis", "process", "answer"]);
  const inTags = (options.think ? withThought : answerOnly)("answer");
  return {
    sections,
    revision: 2,
    schema: { parse: parseMathRow },
    prompt: ({ earlier, question, placed, begun }) => {
      const content = `${question}\n\n${sections.includes(PROSE) ? IN_A_BOX : inTags}`;
      const messages = [...earlier, { role: "user", content, ...placed }, ...(begun ? [begun] : [])];
      return messages.length > 1 || placed ? messages : content;
    },
    rewards: gradedRewards(sections),
    demonstration: ({ answer, working, solution }) => {
      const steps = working || (solution ?? "");
      return demonstrate(sections, {
        process: steps,
        think: steps,
        answer,
        [PROSE]: `The answer is $\\boxed{${answer}}$.`,
      });
    },
  };
};
