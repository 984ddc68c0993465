/** What JSON.parse does not give: the NaN that Python writes, where each value stands, and the line of a fault. */
import { createRequire } from "node:module";
import type { Node } from "jsonc-parser";
import { must } from "../../util/errors.js";

/** Few runs need this parser, so it is loaded late. */
const parser = (): typeof import("jsonc-parser") => createRequire(import.meta.url)("jsonc-parser");

/** A bare NaN or Infinity becomes null. */
export function strictJson(text: string): string {
  if (!/NaN|Infinity/.test(text)) return text;
  let isQuoted = false;
  return text.replace(/\\.|"|NaN|-?Infinity/g, (token) => {
    if (token === '"') isQuoted = !isQuoted;
    return isQuoted || token.length < 3 ? token : "null";
  });
}

/** The values with their offsets in `text`. */
export const jsonTree = (text: string): Node => must(parser().parseTree(text));

/** The line of the first fault, which JSON.parse does not give. */
export function faultyLine(text: string): number {
  let first: number | undefined;
  const onError = (_: unknown, __: number, ___: number, line: number): never => {
    first = line;
    throw new Error("The first fault is enough.");
  };
  try {
    parser().visit(text, { onError }, { disallowComments: true });
  } catch {
    // Also where the text is nested too deeply to walk.
  }
  return (first ?? 0) + 1;
}
