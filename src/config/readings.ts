/** A value as people write it: a number in quotes, "yes", a word in capitals, or one item where a list belongs. */
import type { z } from "zod";

const TRUTHS = new Map(Object.entries({ true: true, yes: true, on: true, false: false, no: false, off: false }));

/** The values by which Transformers, PEFT and TRL say what other values say here. Undefined is the default. */
const CONVENTIONS: Record<string, Map<string, unknown>> = {
  maxSteps: new Map([["-1", undefined]]),
  topK: new Map([["-1", 0]]),
  loraTargetModules: new Map([["all-linear", undefined]]),
  lrSchedulerType: new Map([["constant_with_warmup", "constant"]]),
  scaleRewards: new Map(Object.entries({ true: "group", false: "none" })),
  dtype: new Map(Object.entries({ bf16: "bfloat16", fp32: "float32" })),
};

function jsonIn(text: string): unknown[] {
  try {
    return [JSON.parse(text)];
  } catch {
    return [];
  }
}

function otherReadings(value: unknown): unknown[] {
  if (Array.isArray(value)) return [value.map((item) => (typeof item === "string" ? otherReadings(item)[0] : item))];
  if (typeof value === "number") return [[value]];
  if (typeof value !== "string") return [];
  const text = value.trim();
  const plain = text !== "" && Number.isFinite(Number(text)) ? Number(text) : text;
  // "0,5" may be a decimal, so only words are split at commas.
  const items = /^[\d.,\s-]+$/.test(text) ? [plain] : text.split(/\s*,\s*/);
  return [plain, TRUTHS.get(text.toLowerCase()) ?? text.toLowerCase(), ...jsonIn(text), items];
}

/** The value itself if the field takes it, or else the first other reading that it takes. */
export function readingOf(key: string, field: z.ZodType, value: unknown): unknown {
  const only = Array.isArray(value) && value.length === 1 ? value[0] : value;
  const word = typeof only === "object" ? "" : String(only).trim().toLowerCase();
  if (CONVENTIONS[key]?.has(word)) return CONVENTIONS[key].get(word);
  if (field.safeParse(value).success) return value;
  return otherReadings(value).find((reading) => field.safeParse(reading).success) ?? value;
}
