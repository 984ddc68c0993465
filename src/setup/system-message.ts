/** The system message that a run's model has learnt to follow. It may come from a setting, the task or the rows. */
import { exampleLine } from "../run/format.js";
import { soundLines } from "../run/logs.js";
import type { RunFolder } from "../run/run-folder.js";
import { range } from "../util/numbers.js";
import type { Prompts } from "./encode.js";

type Conversation = { role: string; content: string }[];

const MOST_ROWS = 256;

/** Null if any conversation has none, or another. */
function sharedBy(conversations: readonly Conversation[]): string | null {
  const [first = null, ...others] = conversations.map(([head]) => (head?.role === "system" ? head.content : null));
  return others.every((other) => other === first) ? first : null;
}

/** For a run's config, from rows spread over the data. */
export function sharedSystemPrompt(prompts: Prompts): string | null {
  const count = Math.min(prompts.count, MOST_ROWS);
  return sharedBy(range(count).map((i) => prompts.row(Math.floor((i * prompts.count) / count)).messages));
}

/** The first prompts that the run has logged. */
export function loggedPrompts(run: RunFolder, most: number): Conversation[] {
  const found: Conversation[] = [];
  for (const { text } of soundLines(run.logPath("examples"))) {
    const line = exampleLine.pick({ messages: true }).safeParse(JSON.parse(text));
    if (line.success && found.push(line.data.messages) === most) break;
  }
  return found;
}

/** Null if the run's prompts shared none, and undefined if the run is too old to say. */
export function trainedSystemPrompt(run: RunFolder): string | null | undefined {
  const [stored, systemPrompt] = ["sharedSystemPrompt", "systemPrompt"].map((key) => run.config()?.[key]);
  if (typeof stored === "string") return stored;
  if (typeof systemPrompt === "string") return systemPrompt;
  if (stored === null) return null;
  const logged = loggedPrompts(run, MOST_ROWS);
  return logged.length > 0 ? sharedBy(logged) : undefined;
}
