/** Warnings about mistakes that stop nothing, and would only show as rewards that stay at 0. */
import { inspect } from "node:util";
import { isObject } from "../../data/row.js";
import { must } from "../../util/errors.js";
import type { Notify } from "../../util/events.js";
import { warning } from "../../util/events.js";
import { option, phrase, type Wording } from "../../util/phrase.js";
import type { LoadedTask } from "../loaded-task.js";
import { closing } from "../sections.js";
import type { Response } from "./call.js";
import type { StrayRead } from "./stray-reads.js";

/** A reward that looks up `row[answer]` misses another field with each wrong answer. */
const MOST_FIELDS = 3;

const fieldsOf = (value: unknown): string[] => (isObject(value) ? Object.keys(value) : []);

function formHint({ sections }: LoadedTask, responses: readonly Response[]): Wording | undefined {
  const looked = responses.length === 1 ? "the first response" : `the first ${responses.length} responses`;
  const end = closing(must(sections[0]));
  const isEmpty = responses.every(({ sample }) => sample.answer === "");
  if (sections.length > 1 && !responses.some(({ sample }) => sample.completion.includes(end))) {
    return phrase`There is no ${end} in ${looked}, so no thought
          closes${isEmpty ? " and the answer that rewards read is empty" : ""}. If responses are not meant to have
          a thought, pass ${option("think", false)}, or give the task \`sections: []\` if they have no tags at
          all. Otherwise ask for the tags in the prompt, and when sampling try ${option("tags", "guided")} or more
          ${option("maxThoughtTokens")}.`;
  }
  if (!isEmpty) return undefined;
  return `The answer that rewards read is empty in ${looked}. Check that the prompt says where the answer goes.`;
}

export class Hints {
  private readonly seenTasks = new Set<LoadedTask>();
  /** A field that some rows have is optional, and not misspelt. */
  private readonly rowFields = new Set<string>();
  private readonly named = new Set<string>();
  private readonly strayReads = new Map<string, [Response, StrayRead]>();

  constructor(private readonly notify: Notify) {}

  /** Looks at one task's responses before they are scored. Their form is judged once, on the first that come. */
  see(task: LoadedTask, responses: readonly Response[]): void {
    for (const { source } of responses) for (const field of fieldsOf(source.row)) this.rowFields.add(field);
    if (this.seenTasks.has(task)) return;
    this.seenTasks.add(task);
    const message = formHint(task, responses);
    if (message) this.notify(warning(message));
  }

  /** It is told later, since rewards start before all of a step's rows have been seen. */
  strayRead(responses: readonly Response[], read: StrayRead): void {
    const key = `${read.of}.${read.field}`;
    if (!this.strayReads.has(key)) this.strayReads.set(key, [must(responses[read.position]), read]);
  }

  tellStrayReads(): void {
    for (const [response, read] of this.strayReads.values()) this.tell(response, read);
    this.strayReads.clear();
  }

  private tell({ source, sample }: Response, { of, field }: StrayRead): void {
    if (of === "row" && this.rowFields.has(field)) return;
    if (this.named.has(`${of}.${field}`) || this.named.size >= MOST_FIELDS) return;
    this.named.add(`${of}.${field}`);
    const [holder, value] = of === "row" ? [`the row at ${source.place}`, source.row] : ["a sample", sample];
    const name = /^\w{1,60}$/.test(field) ? `${of}.${field}` : `${of}[${inspect(field, { maxStringLength: 60 })}]`;
    const fields = fieldsOf(value).slice(0, 12).join(", ") || "none";
    this.notify(warning(`A reward reads ${name}, which ${holder} does not have. Its fields are ${fields}.`));
  }
}
