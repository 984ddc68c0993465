/** Responses made of tagged sections. Everything here takes linear time, whatever a model writes. */
import type { TaskSettings } from "../config/schema.js";
import { must } from "../util/errors.js";
import { finalBoxes } from "./boxes.js";

export const DEFAULT_SECTIONS: readonly string[] = ["think", "answer"];
/** The last section of a reasoning model: all that follows its thought. No task's section has a space in its name. */
export const PROSE = "untagged prose";
/** The last section of a task that has no tags. All of it is the answer, whereas in PROSE a box may mark the answer. */
const PLAIN = "untagged text";

export const hasTags = (section: string): boolean => section !== PROSE && section !== PLAIN;

/** A task's sections in this run: a reasoning model has its own, and with no thought only the last is left. */
export function sectionsIn(
  { think, responseForm }: Pick<TaskSettings, "think" | "responseForm">,
  tagged: readonly string[] = DEFAULT_SECTIONS,
): string[] {
  if (tagged.length === 0) return think && responseForm === "reasoning" ? ["think", PLAIN] : [PLAIN];
  return (responseForm === "reasoning" ? ["think", PROSE] : tagged).slice(think ? 0 : -1);
}

export const opening = (section: string): string => `<${section}>`;
export const closing = (section: string): string => `</${section}>`;

/** The section's opening tag and the white space after it, if the text ends with them. */
export function openedIn(text: string, section: string): string {
  return text.trimEnd().endsWith(opening(section)) ? text.slice(text.lastIndexOf(opening(section))) : "";
}

export function tagsOf(sections: readonly string[]): string[] {
  return sections.filter(hasTags).flatMap((section) => [opening(section), closing(section)]);
}

/** Whether each section comes once and in order, with only white space around it. Prose must not be empty. */
export function isWellFormed(response: string, sections: readonly string[]): boolean {
  const endsInProse = sections.at(-1) === PROSE;
  // R1's chat template writes the opening tag, so its responses are usually stored without it.
  const start = opening(must(sections[0]));
  const text = endsInProse && sections.length > 1 && !response.includes(start) ? start + response : response;
  let at = 0;
  for (const [i, tag] of tagsOf(sections).entries()) {
    const found = text.indexOf(tag);
    if (found < at || found !== text.lastIndexOf(tag)) return false;
    if (i % 2 === 0 && text.slice(at, found).trim() !== "") return false;
    at = found + tag.length;
  }
  return (text.slice(at).trim() !== "") === endsInProse;
}

/** All that follows the thought, which is nothing if the thought never closes. */
export function afterThought(text: string, sections: readonly string[]): string {
  if (sections.length === 1) return text;
  const tag = closing(must(sections[0]));
  return text.includes(tag) ? text.slice(text.indexOf(tag) + tag.length) : "";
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

/** Writes a well-formed response. Sections with no content are left empty. */
export function demonstrate(sections: readonly string[], contents: Record<string, string>): string {
  if (sections.at(-1) === PROSE) {
    // The line breaks are those of Qwen3's and R1's own responses.
    const thoughts = sections.slice(0, -1).map((name) => `${opening(name)}\n${contents[name] ?? ""}\n${closing(name)}`);
    return [...thoughts, contents[PROSE]].join("\n\n");
  }
  return sections.map((section) => opening(section) + (contents[section] ?? "") + closing(section)).join("");
}

/** Finds the thought and the answer in a response. A thought that never closes takes all of the text. */
export function splitResponse(completion: string, sections: readonly string[]): { thought: string; answer: string } {
  const [first, last] = [must(sections[0]), must(sections.at(-1))];
  const end = sections.length > 1 ? completion.indexOf(closing(first)) : -1;
  const cut = sections.length > 1 ? completion.length : 0;
  const [thought, rest] =
    end < 0
      ? [completion.slice(0, cut), completion.slice(cut)]
      : [completion.slice(0, end), completion.slice(end + closing(first).length)];
  const bare = (text: string, section: string): string => text.replace(opening(section), "").trim();
  if (last === PLAIN) return { thought: bare(thought, first), answer: rest.trim() };
  const marked = last === PROSE ? finalBoxes(rest) : lastSection(completion, last);
  return { thought: bare(thought, first), answer: marked ?? bare(rest, last) };
}
