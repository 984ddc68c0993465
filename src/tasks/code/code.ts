/** Python programs, graded by tests that run outside the program's own process. */

import { demonstrate, isWellFormed, rawSection } from "../sections.js";
import type { BuiltIn, Sample } from "../task.js";
import { type CodeRow, parseCodeRow } from "./code-rows.js";
import { type Outcome, Sandbox } from "./sandbox.js";

/** For all of a program's runs together; each has the sandbox's own limit too. */
const TOTAL_SECONDS = 60;

/** The last fenced block, if there is one. Indentation stays, since the answer may be a function's body. */
function unfenced(answer: string): string {
  const fenced = answer.trimStart().startsWith("```") || /^```/m.test(answer);
  const parts = fenced ? answer.split("```") : [];
  const block = parts.findLast((_, i) => i % 2 === 1);
  return (block?.slice(block.indexOf("\n") + 1) ?? answer).replace(/^\s*\n/, "").trimEnd();
}

/** The programs that an answer may mean, likeliest first: a body may have lost its indentation, or its first line's. */
function candidates({ before }: CodeRow, code: string): string[] {
  if (before === "") return [code, code.trimStart()];
  const forms = [code, code.trimStart(), `    ${code.trimStart()}`, code.replace(/^/gm, "    ")];
  return forms.map((form) => `${before}${form}\n`);
}

const trimmed = (output: string): string =>
  output
    .split("\n")
    .map((line) => line.trimEnd())
    .join("\n")
    .trimEnd();

async function passes(sandbox: Sandbox, row: CodeRow, source: string): Promise<boolean> {
  let seconds = 0;
  for (const { input, output } of row.runs) {
    const run: Outcome = await sandbox.run({ mode: "script", source, input });
    seconds += run.seconds;
    if (!run.ok || trimmed(run.output) !== trimmed(output) || seconds > TOTAL_SECONDS) return false;
  }
  if (!row.calls) return true;
  const program = { mode: "serve", source, name: row.calls.name, prelude: row.calls.cases !== undefined } as const;
  const outcomes = await sandbox.converse(program, { mode: "check", helpers: row.before, ...row.calls });
  return outcomes.every((outcome) => outcome.ok);
}

export const code: BuiltIn<CodeRow> = ({ think, unsafeNoSandbox }) => {
  const sandbox = new Sandbox(!unsafeNoSandbox);
  const sections = think ? ["think", "answer"] : ["answer"];
  const programs = new WeakMap<object, Promise<string | undefined>>();

  /** The whole program, or undefined if the answer does not parse. Both rewards ask, and it is found once. */
  function programOf(sample: Sample<CodeRow>): Promise<string | undefined> {
    const find = async (): Promise<string | undefined> => {
      const written = unfenced(rawSection(sample.completion, "answer") ?? "");
      if (written === "") return undefined;
      const sources = candidates(sample.row, written);
      return sources[Number.parseInt((await sandbox.run({ mode: "parse", candidates: sources })).output, 10)];
    };
    if (!programs.has(sample)) programs.set(sample, find());
    return programs.get(sample) as Promise<string | undefined>;
  }

  const plan = think ? "Plan inside <think></think>, without writing the code there. Then put" : "Put";
  return {
    sections,
    prepare: () => sandbox.verify(),
    schema: { parse: parseCodeRow },
    prompt: (row) => {
      const io = row.runs.length > 0 ? " It reads standard input and writes standard output." : "";
      return `${row.question}\n\n${plan} your Python code inside <answer></answer>.${io}`;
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
      return demonstrate(sections, { answer: `\n${solution}\n` });
    },
  };
};
