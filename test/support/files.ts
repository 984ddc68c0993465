import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { onTestFinished } from "vitest";

/** These three go through every case of a test, and the other text families through the essential ones. */
export const FAMILIES = ["llama", "qwen2", "qwen3"];
export const TEXT_FAMILIES = [
  ...FAMILIES,
  ..."granite granitemoehybrid mistral phi3 smollm3 gemma3_text qwen3_5_text qwen3_moe".split(" "),
];
export const VISION_FAMILIES = ["qwen2_5_vl", "idefics3", "qwen3_vl", "qwen3_5", "gemma3"];
/** These have one case each in the quick tests, and the others in the slow ones. */
export const SLOW_TEXT_FAMILIES = ["gemma4_text", "lfm2", "ministral3", "mistral3", "olmo3", "qwen3_5_moe_text"];
export const SLOW_VISION_FAMILIES = ["gemma4", "qwen3_5_moe", "qwen3_vl_moe", "smolvlm"];
export const ALL_TEXT_FAMILIES = [...TEXT_FAMILIES, ...SLOW_TEXT_FAMILIES];
export const ALL_VISION_FAMILIES = [...VISION_FAMILIES, ...SLOW_VISION_FAMILIES];
export const fixture = (...parts) => join(import.meta.dirname, "../fixtures", ...parts);
export const supportFile = (name) => join(import.meta.dirname, name);
export const json = (...parts) => JSON.parse(readFileSync(join(...parts), "utf8"));
export const expected = (family) => json(fixture(family, "expected.json"));

export function lines(...parts) {
  return readFileSync(join(...parts), "utf8")
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
}

/** A path in a new folder that is removed after the test. */
export function scratch(name = "") {
  const folder = mkdtempSync(join(tmpdir(), "grpo-ma-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return join(folder, name);
}

export function file(name, content) {
  const path = scratch(name);
  writeFileSync(path, content);
  return path;
}

export const dataFile = (rows) => file("rows.jsonl", rows.map((row) => `${JSON.stringify(row)}\n`).join(""));

/** A copy of a folder. An object is merged into that JSON file, null deletes a file, and anything else replaces it. */
export function edited(source, changes = {}) {
  const folder = scratch("copy");
  cpSync(source, folder, { recursive: true });
  for (const [name, change] of Object.entries(changes)) {
    const path = join(folder, name);
    if (change === null) rmSync(path);
    else writeFileSync(path, change.constructor === Object ? JSON.stringify({ ...json(path), ...change }) : change);
  }
  return folder;
}

/** A safetensors file's fp32 tensors, read without the code under test. */
export function storedFloats(path) {
  const bytes = readFileSync(path);
  const start = 8 + Number(bytes.readBigUInt64LE());
  const { __metadata__, ...header } = JSON.parse(bytes.toString("utf8", 8, start));
  const floats = ([from, to]) => [...new Float32Array(new Uint8Array(bytes.subarray(start + from, start + to)).buffer)];
  return Object.fromEntries(Object.entries(header).map(([name, entry]) => [name, floats(entry.data_offsets)]));
}
