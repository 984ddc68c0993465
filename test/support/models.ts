import { cpSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, vi } from "vitest";
import { startEngine } from "../../src/engine/runtime/engine.js";
import { Owner } from "../../src/engine/tensor/scope.js";
import { openChat } from "../../src/model/chat/chat.js";
import { openModel } from "../../src/model/hub/model.js";
import { findStoredModel, loadStoredModel, openSource } from "../../src/policy/load.js";
import { microBatches } from "../../src/policy/micro-batches.js";
import { logProbsOf } from "../../src/policy/passes.js";
import { silent } from "../../src/util/events.js";
import { range } from "../../src/util/numbers.js";
import { scratch } from "./files.js";

export const device = process.env.GRPO_MA_TEST_DEVICE ?? "cpu";
export const engine = await startEngine({ device, dtype: "float32" }, silent);
export const stock = { ...engine, kernels: false };
/** Matches Gemma 4's buffers, which Transformers stores and never trains. */
export const BUFFER = /(layer_scalar|put_m(in|ax)|std_(bias|scale))$/;

export const ENGINES = [["stock operators", stock], ...(engine.kernels ? [["kernels", engine]] : [])];

export function testOwner() {
  const owner = new Owner();
  onTestFinished(() => owner[Symbol.dispose]());
  return owner;
}

export const findStored = async (source) => findStoredModel(await openSource(source, silent), silent);
export const load = async (source, on = engine) => loadStoredModel(on, await findStored(source), testOwner());

/** Puts a folder in an offline Hub cache under this id, for the length of the test. */
export function onHub(id, folder) {
  const [cache, commit] = [scratch("hub"), "a".repeat(40)];
  const root = join(cache, `models--${id.replace("/", "--")}`);
  cpSync(folder, join(root, "snapshots", commit), { recursive: true });
  mkdirSync(join(root, "refs"));
  writeFileSync(join(root, "refs/main"), commit);
  vi.stubEnv("HF_HUB_CACHE", cache);
  vi.stubEnv("HF_HUB_OFFLINE", "1");
  onTestFinished(() => void vi.unstubAllEnvs());
  return id;
}

/** The tensors that a model with dense weights holds, by name. */
export const tensorsOf = ({ weights }) =>
  Object.fromEntries(Object.entries(weights).map(([name, weight]) => [name, weight.matrix ?? weight]));

/** The log-probability of each token after the first, from one flat sequence. */
export function sequenceLogProbs(model, tokens, temperature = 1) {
  const [batch] = microBatches([[{ tokens, positions: range(tokens.length - 1, 1) }]], { most: 1e9, enough: 1e9 });
  return logProbsOf(model, batch, temperature);
}

export function largestGap(a, b) {
  expect(a.length).toBe(b.length);
  expect(a.length).toBeGreaterThan(0);
  return a.reduce((gap, value, i) => Math.max(gap, Math.abs(value - b[i])), 0);
}

export function relativeError(actual, wanted) {
  expect(actual.length).toBe(wanted.length);
  const norm = (values) => Math.sqrt(values.reduce((total, value) => total + value ** 2, 0));
  return norm(actual.map((value, i) => value - wanted[i])) / norm(wanted);
}

/** The entries of a gradient that a fixture has kept: all, or the sample that make_families.py takes. */
export const keptOf = (values, { length }) =>
  values.length === length ? values : range(length).map((i) => values[(i * 7919) % values.length]);

export async function expectSameTokens(model, chats) {
  const chat = openChat(await openModel(model, undefined, silent), ["<think>", "</think>"]);
  for (const { messages, tokens, text } of chats) {
    expect(chat.prompt(messages)).toEqual(tokens);
    expect(chat.tokenizer.decode(tokens)).toBe(text);
  }
}
