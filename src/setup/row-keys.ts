/** The 48-bit hashes by which a row is known again: in another file, under another task, or in a later run. */
import { hash } from "node:crypto";
import { closeSync, fstatSync, openSync, readSync } from "node:fs";
import type { Encoded } from "../images/decode.js";
import type { Drawing } from "../images/picture.js";
import { type Message, textOf } from "../model/chat/message.js";
import { must } from "../util/errors.js";
import type { JsonObject } from "../util/files.js";
import { keyedInteger } from "../util/random.js";
import type { CheckedRow } from "./check-row.js";

/** So many bytes from each end of an image's file stand for all of it, since reading every image would take too long. */
const END_BYTES = 4096;

const keyOfBytes = (bytes: Buffer): number => Number.parseInt(hash("sha256", bytes).slice(0, 12), 16);

function endsOf(path: string): Buffer[] {
  const file = openSync(path, "r");
  try {
    const { size } = fstatSync(file);
    const ends = [0, Math.max(0, size - END_BYTES)].map((from) => {
      const part = Buffer.alloc(Math.min(size, END_BYTES));
      readSync(file, part, 0, part.length, from);
      return part;
    });
    return [Buffer.from(String(size)), ...ends];
  } finally {
    closeSync(file);
  }
}

/** An image has the same key as a file of any name and as bytes in a row. */
function imageKey(source: Encoded | Drawing): number {
  if (typeof source === "string") return keyOfBytes(Buffer.concat(endsOf(source)));
  if (!Buffer.isBuffer(source)) return keyedInteger([source.key]);
  const ends = [source.subarray(0, END_BYTES), source.subarray(-END_BYTES)];
  return keyOfBytes(Buffer.concat([Buffer.from(String(source.length)), ...ends]));
}

/** The fields as text, so that a row is the same in a table and in JSON, and with its columns in any order. */
function fieldsOf(data: JsonObject): string[] {
  const fields: string[] = [];
  for (const [name, value] of Object.entries(data)) {
    const text = typeof value === "object" ? value && JSON.stringify(value) : String(value).trim();
    if (text) fields.push(`${name.trim().toLowerCase()}=${text}`);
  }
  return fields.sort();
}

interface RowKeys {
  /** The key of the row's fields as they stand in its file, and of its images. It does not depend on the task. */
  row: number;
  /** The key of the row's messages, tools and images. It does not depend on the fields that the prompt leaves out. */
  prompt: number;
  /** The key of the prompt without the row's own tools and system message, which often vary around one question. */
  question: number;
  images: number[];
}

/** `system` is the system message that the settings or the task give every row, and so is no part of this one. */
function keysOf(
  data: JsonObject,
  { task, messages, sources, templateKwargs }: CheckedRow,
  system: string | undefined,
): RowKeys {
  const images = sources.map(imageKey);
  const row = keyedInteger([...fieldsOf(data), ...images]);
  // A program's prompts are not known until it runs, so its row's fields stand for them.
  if (task.task.rollout) return { row, prompt: row, question: row, images };
  const own = messages[0]?.role === "system" && messages[0].content === system ? messages.slice(1) : messages;
  const keyOf = (some: readonly Message[], ...more: string[]): number =>
    keyedInteger([...some.flatMap((message) => [message.role, textOf(message)]), ...images, ...more]);
  const prompt = templateKwargs ? keyOf(own, JSON.stringify(templateKwargs)) : keyOf(own);
  const hasSystem = own.length > 1 && own[0]?.role === "system";
  const question = hasSystem || templateKwargs ? keyOf(own.slice(hasSystem ? 1 : 0)) : prompt;
  return { row, prompt, question, images };
}

/** The keys of a data set's rows, by the rows' numbers. */
export class DatasetKeys {
  readonly rows: number[] = [];
  readonly prompts: number[] = [];
  readonly images = new Map<number, number[]>();
  private readonly questions: number[] = [];
  /** The rows whose task has state that the prompt need not show, so that equal prompts may be different problems. */
  private readonly stateful = new Set<number>();
  private questionsDiffer?: boolean;

  add(data: JsonObject, checked: CheckedRow, systemPrompt: string | undefined): void {
    const {
      index,
      task: { task },
    } = checked;
    const { row, prompt, question, images } = keysOf(data, checked, systemPrompt ?? task.system);
    this.rows.push(row);
    this.prompts.push(prompt);
    this.questions.push(question);
    if (images.length > 0) this.images.set(index, images);
    if (task.environment || task.respond) this.stateful.add(index);
  }

  /** Two rows are the same problem if they share any of these keys. */
  of(index: number): number[] {
    const [row, prompt, question] = [must(this.rows[index]), must(this.prompts[index]), must(this.questions[index])];
    if (this.stateful.has(index)) return [row];
    if (question === prompt) return [row, prompt];
    // Where many rows have one user message, it is their system messages or tools that pose the problems.
    this.questionsDiffer ??= new Set(this.questions).size > new Set(this.prompts).size / 2;
    return this.questionsDiffer ? [row, prompt, question] : [row, prompt];
  }
}
