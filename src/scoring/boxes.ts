/** Finds the answer that a text marks with \boxed. It takes linear time, whatever a model writes. */

/** A box opens with a brace, or holds one number or capital letter without braces, as in $\boxed 9$. */
const OPENING = /\\(?:boxed|fbox)(?:\s*\{|\s*(-?\d+(?:[./,]\d+)*|(?<=\s)[A-Z])(?=[.,]?(?:[\s$]|\\[)\]]|$)))/g;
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
 * What the last box holds that is complete and not empty. Boxes that only a comma, "and" or "or" separates from it are
 * listed with it, so that several solutions count as a list, and a hedge does not count as its last value.
 */
export function finalBoxes(text: string): string | undefined {
  let [found, end] = [new Set<string>(), 0];
  for (const { 0: opening, 1: bare, index } of text.matchAll(OPENING)) {
    if (index < end) continue;
    const start = index + opening.length;
    const next = bare ? start : groupEnd(text, start) + 1;
    if (next > text.length) break;
    const content = bare ?? text.slice(start, next - 1).trim();
    if (/^[\s.…]*$/.test(content)) continue;
    if (index - end > 100 || !JOINER.test(text.slice(end, index))) found = new Set();
    found.add(content);
    end = next;
  }
  return found.size > 0 ? [...found].join(", ") : undefined;
}
