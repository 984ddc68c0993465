/** Responses made of tagged sections. Everything here takes linear time, whatever a model writes. */
import { must } from "../util/errors.js";

export const DEFAULT_SECTIONS: readonly string[] = ["think", "answer"];

export const opening = (section: string): string => `<${section}>`;
export const closing = (section: string): string => `</${section}>`;

export function tagsOf(sections: readonly string[]): string[] {
  return sections.flatMap((section) => [opening(section), closing(section)]);
}

/** Each section once and in order, with only white space around and between them. */
export function isWellFormed(text: string, sections: readonly string[]): boolean {
  let at = 0;
  for (const [i, tag] of tagsOf(sections).entries()) {
    const found = text.indexOf(tag);
    if (found < at || found !== text.lastIndexOf(tag)) return false;
    if (i % 2 === 0 && text.slice(at, found).trim() !== "") return false;
    at = found + tag.length;
  }
  return text.slice(at).trim() === "";
}

/** What the last whole pair of this section's tags holds. */
export function rawSection(text: string, section: string): string | undefined {
  const start = text.lastIndexOf(opening(section), text.lastIndexOf(closing(section)));
  const end = text.indexOf(closing(section), start);
  return start < 0 || end < 0 ? undefined : text.slice(start + opening(section).length, end);
}

export function lastSection(text: string, section: string): string | undefined {
  return rawSection(text, section)?.trim();
}

/** A well-formed response. Sections with no content are left empty. */
export function demonstrate(sections: readonly string[], contents: Record<string, string>): string {
  return sections.map((section) => opening(section) + (contents[section] ?? "") + closing(section)).join("");
}

/** `cutAt` is where the thought ran out of tokens, if it did. */
export function splitResponse(
  completion: string,
  sections: readonly string[],
  cutAt = completion.length,
): { thought: string; answer: string } {
  const [first, last] = [must(sections[0]), must(sections.at(-1))];
  const end = sections.length > 1 ? completion.indexOf(closing(first)) : -1;
  const cut = sections.length > 1 ? cutAt : 0;
  const [thought, rest] =
    end < 0
      ? [completion.slice(0, cut), completion.slice(cut)]
      : [completion.slice(0, end), completion.slice(end + closing(first).length)];
  const bare = (text: string, section: string): string => text.replace(opening(section), "").trim();
  return { thought: bare(thought, first), answer: lastSection(completion, last) ?? bare(rest, last) };
}
