/** JSON as Python writes it, where NaN and Infinity stand bare among the numbers. */
import { createRequire } from "node:module";
import type { Node } from "jsonc-parser";
import { must } from "../util/errors.js";

/** Few runs need this parser, so it is loaded late. */
const parser = (): typeof import("jsonc-parser") => createRequire(import.meta.url)("jsonc-parser");

function replaceNonFinite(text: string, replace: (word: string) => string): string {
  if (!/NaN|Infinity/.test(text)) return text;
  let isQuoted = false;
  return text.replace(/\\.|"|NaN|-?Infinity/g, (token) => {
    if (token === '"') isQuoted = !isQuoted;
    return isQuoted || token.length < 3 ? token : replace(token);
  });
}

/** NaN and Infinity become null, as they do in Parquet. */
export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return JSON.parse(replaceNonFinite(text, () => "null"));
  }
}

/** The values with their offsets in `text`. */
export function jsonTree(text: string): Node {
  const finite = replaceNonFinite(text, (word) => "0.".padEnd(word.length, "0"));
  return must(parser().parseTree(finite));
}

/** The line of the first fault, which JSON.parse does not give. */
export function faultyLine(text: string): number {
  let first: number | undefined;
  const onError = (_: unknown, __: number, ___: number, line: number): never => {
    first = line;
    throw new Error("The first fault is enough.");
  };
  try {
    parser().visit(
      replaceNonFinite(text, () => "null"),
      { onError },
      { disallowComments: true },
    );
  } catch {
    // Also where the text is nested too deeply to walk.
  }
  return (first ?? 0) + 1;
}
