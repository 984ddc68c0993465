/** From what a model wrote to the program that it means. */
import type { CodeRow } from "./code-rows.js";

/** Indentation stays, since the answer may be a function's body. */
const withoutBlankEnds = (code: string): string => code.replace(/^\s*\n/, "").trimEnd();

/** The last fenced block of an answer, or all of it if it has none. */
export function unfenced(answer: string): string {
  const fenced = answer.trimStart().startsWith("```") || /^```/m.test(answer);
  const parts = fenced ? answer.split("```") : [];
  const block = parts.findLast((_, i) => i % 2 === 1);
  return withoutBlankEnds(block?.slice(block.indexOf("\n") + 1) ?? answer);
}

/** The last block of Python in some prose, which often goes on to show the program's output in another block. */
export function fencedProgram(prose: string): string {
  const parts = prose.split("```");
  const blocks = parts.flatMap((part, i) => (i % 2 === 1 && i < parts.length - 1 ? [part] : []));
  const block = blocks.findLast((each) => /^ *py/i.test(each)) ?? blocks.at(-1) ?? "";
  const lines = block.split("\n").slice(1);
  // A block in a Markdown list is indented as far as its closing fence.
  const margin = lines.at(-1)?.trim() === "" ? (lines.at(-1) ?? "") : "";
  return withoutBlankEnds(lines.map((line) => (line.startsWith(margin) ? line.slice(margin.length) : line)).join("\n"));
}

/** The programs that an answer may mean, likeliest first: a body may have lost its indentation, or its first line's. */
export function candidates({ before, rules }: CodeRow, code: string): string[] {
  const repeatsStart = rules === "livebench" && code.trimStart().startsWith(before.trim());
  if (before === "" || repeatsStart) return [code, code.trimStart()];
  const forms = [code, code.trimStart(), `    ${code.trimStart()}`, code.replace(/^/gm, "    ")];
  return forms.map((form) => `${before}${form}\n`);
}
