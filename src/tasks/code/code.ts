/** Python programs, graded by tests that run outside the program's own process. */

import { afterThought, demonstrate, isWellFormed, PROSE, rawSection, sectionsIn } from "../../scoring/sections.js";
import type { BuiltIn, Sample } from "../../scoring/task.js";
import { type CodeRow, parseCodeRow } from "./code-rows.js";
import { sameLines, sameLiveBenchLines } from "./outputs.js";
import { candidates, fencedProgram, unfenced } from "./programs.js";
import { Sandbox, TOTAL_SECONDS } from "./sandbox.js";

async function passes(sandbox: Sandbox, row: CodeRow, source: string): Promise<boolean> {
  const isLiveBench = row.rules === "livebench";
  const same = isLiveBench ? sameLiveBenchLines : sameLines;
  let seconds = 0;
  for (const { input, output } of row.runs) {
    const run = await sandbox.run({ mode: "script", source, input, prelude: row.rules });
    seconds += run.seconds;
    if (!run.ok || !same(run.output, output) || seconds > TOTAL_SECONDS) return false;
  }
  if (!row.calls) return true;
  const prelude = row.rules ?? (row.calls.cases && "leetcode");
  const outcomes = await sandbox.converse(
    { mode: "serve", source, prelude, lendsObjects: row.calls.asserts !== undefined },
    { mode: "check", helpers: row.before, ...row.calls },
    isLiveBench,
  );
  return outcomes.every((outcome) => outcome.ok);
}

export const code: BuiltIn<CodeRow> = (options) => {
  const { think } = options;
  const sandbox = new Sandbox(!options.unsafeNoSandbox);
  const sections = sectionsIn(options);
  const inProse = sections.includes(PROSE);
  const programs = new WeakMap<object, Promise<string | undefined>>();

  /** The whole program, or undefined if the answer does not parse. Both rewards ask, and it is found once. */
  function programOf(sample: Sample<CodeRow>): Promise<string | undefined> {
    const find = async (): Promise<string | undefined> => {
      const written = inProse
        ? fencedProgram(afterThought(sample.completion, sections))
        : unfenced(rawSection(sample.completion, "answer") ?? "");
      if (written === "") return undefined;
      const sources = candidates(sample.row, written);
      return sources[Number.parseInt((await sandbox.run({ mode: "parse", candidates: sources })).output, 10)];
    };
    if (!programs.has(sample)) programs.set(sample, find());
    return programs.get(sample) as Promise<string | undefined>;
  }

  const plan = think ? "Plan inside <think></think>, without writing the code there. Then put" : "Put";
  const request = inProse
    ? "End your answer with the Python code, in one fenced block."
    : `${plan} your Python code inside <answer></answer>.`;
  return {
    sections,
    prepare: () => sandbox.verify(),
    schema: { parse: parseCodeRow },
    prompt: (row) => {
      const io = row.runs.length > 0 ? " It reads standard input and writes standard output." : "";
      return `${row.question}\n\n${request}${io}`;
    },
    rewards: {
      format: async (sample) => isWellFormed(sample.completion, sections) && (await programOf(sample)) !== undefined,
      accuracy: async (sample) => {
        const source = await programOf(sample);
        return source !== undefined && passes(sandbox, sample.row, source);
      },
    },
    demonstration: ({ solution }) => {
      if (solution === undefined) throw new Error('sft needs a "completion" or a "solution" in the row');
      return demonstrate(sections, {
        answer: `\n${solution}\n`,
        [PROSE]: `\`\`\`python\n${unfenced(solution)}\n\`\`\``,
      });
    },
  };
};
