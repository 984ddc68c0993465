/** Python programs, graded by tests that run outside the program's own process. */
import { afterThought, demonstrate, isWellFormed, PROSE, rawSection, sectionsIn } from "../../scoring/sections.js";
import type { BuiltIn, Sample } from "../../scoring/task.js";
import { type CodeRow, parseCodeRow } from "./code-rows.js";
import { Sandbox, TOTAL_SECONDS } from "./sandbox.js";

/** Removes blank lines at both ends. Indentation stays, since the answer may be a function's body. */
const withoutBlankEnds = (code: string): string => code.replace(/^\s*\n/, "").trimEnd();

/** The last fenced block of an answer, or all of it if it has none. */
function unfenced(answer: string): string {
  const fenced = answer.trimStart().startsWith("```") || /^```/m.test(answer);
  const parts = fenced ? answer.split("```") : [];
  const block = parts.findLast((_, i) => i % 2 === 1);
  return withoutBlankEnds(block?.slice(block.indexOf("\n") + 1) ?? answer);
}

/** The last block of Python in some prose, which often goes on to show the program's output in another block. */
function fencedProgram(prose: string): string {
  const parts = prose.split("```");
  const blocks = parts.flatMap((part, i) => (i % 2 === 1 && i < parts.length - 1 ? [part] : []));
  const block = blocks.findLast((each) => /^ *py/i.test(each)) ?? blocks.at(-1) ?? "";
  const lines = block.split("\n").slice(1);
  // A block in a Markdown list is indented as far as its closing fence.
  const margin = lines.at(-1)?.trim() === "" ? (lines.at(-1) ?? "") : "";
  return withoutBlankEnds(lines.map((line) => (line.startsWith(margin) ? line.slice(margin.length) : line)).join("\n"));
}

/** The programs that an answer may mean, likeliest first: a body may have lost its indentation, or its first line's. */
function candidates({ before, rules }: CodeRow, code: string): string[] {
  const repeatsStart = rules === "livebench" && code.trimStart().startsWith(before.trim());
  if (before === "" || repeatsStart) return [code, code.trimStart()];
  const forms = [code, code.trimStart(), `    ${code.trimStart()}`, code.replace(/^/gm, "    ")];
  return forms.map((form) => `${before}${form}\n`);
}

const trimmed = (output: string): string =>
  output
    .split("\n")
    .map((line) => line.trimEnd())
    .join("\n")
    .trimEnd();

const sameLines = (printed: string, expected: string): boolean => trimmed(printed) === trimmed(expected);

const WHOLE = /^[+-]?\d+$/;
const DECIMAL = /^[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?$/i;

/** NumPy's `allclose`, as LiveBench uses it. Two whole numbers must be equal, or a wrong count would pass. */
function isClose(printed: string, expected: string): boolean {
  if (![printed, expected].every((line) => DECIMAL.test(line) && Number.isFinite(Number(line)))) return false;
  if (WHOLE.test(printed) && WHOLE.test(expected)) return false;
  return Math.abs(Number(printed) - Number(expected)) <= 1e-8 + 1e-5 * Math.abs(Number(expected));
}

/** LiveBench ignores empty lines and the space around a line, and gives a line that is one number a tolerance. */
export function sameLiveBenchLines(printed: string, expected: string): boolean {
  const linesOf = (output: string): string[] => output.split("\n").flatMap((line) => line.trim() || []);
  const [lines, wanted] = [linesOf(printed), linesOf(expected)];
  return (
    lines.length === wanted.length && lines.every((line, i) => line === wanted[i] || isClose(line, wanted[i] ?? ""))
  );
}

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
  return sandbox.converse(
    { mode: "serve", source, prelude, lendsObjects: row.calls.asserts !== undefined },
    { mode: "check", helpers: row.before, ...row.calls },
    isLiveBench,
  );
}

export const code: BuiltIn<CodeRow> = (options) => {
  const { think } = options;
  const sandbox = new Sandbox(!options.unsafeNoSandbox);
  const sections = sectionsIn(options);
  const inProse = sections.includes(PROSE);
  const programs = new WeakMap<object, Promise<string | undefined>>();

  /** The whole program, or undefined if the answer does not parse. It is found once for both rewards. */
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
