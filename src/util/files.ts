import { createHash, randomUUID } from "node:crypto";
import { closeSync, mkdirSync, openSync, readFileSync, readSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { parse } from "yaml";
import { z } from "zod";
import { blame, UserError } from "./errors.js";

export function readText(path: string): string {
  const bytes = blame(`Cannot read ${path}`, () => readFileSync(path));
  return blame(`${path} is not UTF-8 text; save it as UTF-8`, () =>
    new TextDecoder("utf-8", { fatal: true }).decode(bytes),
  );
}

/** Checks `value`, and names the first field that is wrong. */
export function validate<T>(schema: z.ZodType<T>, value: unknown, place: string): T {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const issue = result.error.issues[0];
  const field = issue?.path.length ? `${z.core.toDotPath(issue.path)}: ` : "";
  throw new UserError(`${place}: ${field}${issue?.message}`);
}

export const jsonObject = z.record(z.string(), z.unknown(), "expected an object");
export type JsonObject = Record<string, unknown>;

export function readJson<T>(path: string, schema: z.ZodType<T>): T {
  const text = readText(path);
  return validate(
    schema,
    blame(`${path} is not valid JSON`, () => JSON.parse(text)),
    path,
  );
}

/** Parses and checks YAML. An empty file counts as an empty mapping. */
export function parseYaml<T>(text: string, schema: z.ZodType<T>, place: string): T {
  const parsed: unknown = blame(place, () => parse(text.replace(/\r\n?/g, "\n"), { logLevel: "error" }));
  return validate(schema, parsed ?? {}, place);
}

/** Writes a file atomically: readers see the old content or the new, and never a part. */
export function writeText(path: string, text: string | Uint8Array): void {
  const partial = `${path}.${randomUUID()}.partial`;
  mkdirSync(dirname(path), { recursive: true });
  try {
    writeFileSync(partial, text, { flush: true });
    renameSync(partial, path);
  } finally {
    rmSync(partial, { force: true });
  }
}

export function writeJson(path: string, value: unknown): void {
  writeText(path, `${JSON.stringify(value, null, 2)}\n`);
}

/** The SHA-256 of these files' contents joined together. The files may be of any size. */
export function checksumOf(...paths: string[]): string {
  const [hash, buffer] = [createHash("sha256"), Buffer.allocUnsafe(2 ** 20)];
  for (const path of paths) {
    const file = openSync(path, "r");
    try {
      for (let size = readSync(file, buffer); size > 0; size = readSync(file, buffer))
        hash.update(buffer.subarray(0, size));
    } finally {
      closeSync(file);
    }
  }
  return hash.digest("hex");
}
