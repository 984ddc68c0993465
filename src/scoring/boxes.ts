/** The answer that a text marks with \boxed. It takes linear time, whatever a model writes. */

const OPENING = /\\(?:boxed|fbox)\s*\{/g;
/** What may stand between the boxes of one list. */
const JOINER = /^(?:[\s,;$*]|\\[()[\],; ]|\\q?quad|\\text\s*\{|\}|and|or)*$/;

/** The index of the brace that closes the group which is open at `from`, or the text's length. */
function groupEnd(text: string, from: number): number {
  for (let at = from, depth = 1; at < text.length; at++) {
    if (text[at] === "\\") at++;
    else if (text[at] === "{") depth++;
    else if (text[at] === "}" && --depth === 0) return at;
  }
  return text.length;
}

/**
 * What the last whole box holds. Boxes that only a comma, "and" or "or" parts from it are listed with it, so that
 * several solutions count as a list, and a hedge does not count as its last value.
 */
export function finalBoxes(text: string): string | undefined {
  let [found, end] = [new Set<string>(), 0];
  for (const { 0: opening, index } of text.matchAll(OPENING)) {
    if (index < end) continue;
    const [gap, start] = [text.slice(end, index), index + opening.length];
    end = groupEnd(text, start) + 1;
    if (end > text.length) break;
    if (gap.length > 100 || !JOINER.test(gap)) found = new Set();
    found.add(text.slice(start, end - 1).trim());
  }
  return found.size > 0 ? [...found].join(", ") : undefined;
}
