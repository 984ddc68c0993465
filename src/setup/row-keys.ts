/** The 48-bit hashes by which a row is known again: in another file, under another task, or in a later run. */
import { hash } from "node:crypto";
import { closeSync, fstatSync, openSync, readSync } from "node:fs";
import type { Encoded } from "../images/decode.js";
import type { Drawing } from "../images/picture.js";
import { textOf } from "../model/chat/message.js";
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

export interface RowKeys {
  /** Of the row's fields as they stand in its file, and of its images. It does not depend on the task. */
  row: number;
  /** Of its messages and images. It does not depend on the fields that the prompt leaves out. */
  prompt: number;
  images: number[];
}

/** `system` is the system message that the settings or the task give every row, and so is no part of this one. */
export function keysOf(data: JsonObject, { messages, sources }: CheckedRow, system: string | undefined): RowKeys {
  const images = sources.map(imageKey);
  const own = messages[0]?.role === "system" && messages[0].content === system ? messages.slice(1) : messages;
  return {
    row: keyedInteger([...fieldsOf(data), ...images]),
    prompt: keyedInteger([...own.flatMap((message) => [message.role, textOf(message)]), ...images]),
    images,
  };
}
