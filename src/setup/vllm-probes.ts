/**
 * A vLLM server accepts an adapter even if it leaves out some or all of its layers, and then samples from another policy.
 * These checks show that by comparing the server's greedy tokens with and without an adapter.
 */
import { randomUUID } from "node:crypto";
import { rmSync } from "node:fs";
import { resolve } from "node:path";
import { Owner, scope } from "../engine/tensor/scope.js";
import { op } from "../engine/tensor/tensor.js";
import { adaptableShapes, HEAD_MODULE } from "../model/architecture.js";
import { loadAdapter, type StoredAdapter, writeAdapter } from "../model/hub/adapter.js";
import type { ModelFiles } from "../model/hub/model.js";
import { newAdapter } from "../model/nn/lora.js";
import { samplingFields } from "../rollout/vllm/vllm-sampler.js";
import type { VllmServer } from "../rollout/vllm/vllm-server.js";
import { blameAsync, must, UserError } from "../util/errors.js";
import { buildFolder } from "../util/folders.js";
import { range } from "../util/numbers.js";

const REQUEST = {
  ...samplingFields({ temperature: 0, topK: 0, topP: 1 }, { stopIds: [], bannedIds: [] }),
  prompt: range(8, 20),
  max_tokens: 8,
};
/** Two answers to one request can differ by rounding, since the server batches them with other requests. */
const BATCHING_GAP = 0.1;
const IGNORES_ADAPTER =
  "gives the base model's tokens with the adapter too, so it drops the adapter's layers. Its log names them";
const IGNORES_HEAD = `ignores the adapter on ${HEAD_MODULE}, as it does without --enable-lora-embedding-modules`;

async function changesNothing(
  server: VllmServer,
  path: string,
  tolerance: number,
  signal?: AbortSignal,
): Promise<boolean> {
  const [base, adapted] = await server.withoutAndWith(path, REQUEST, signal);
  return (
    String(base.tokens) === String(adapted.tokens) &&
    base.logprobs.every((logprob, i) => Math.abs(logprob - must(adapted.logprobs[i])) <= tolerance)
  );
}

/**
 * Throws if the server ignores an adapter on these modules. A new adapter changes nothing, so the check writes a strong one
 * of rank 1 into `folder`, and a second for the head alone. It needs the engine.
 */
export async function checkModules(
  server: VllmServer,
  { modules, files, folder }: { modules: readonly string[]; files: ModelFiles; folder: string },
  signal?: AbortSignal,
): Promise<void> {
  const all = [...adaptableShapes(files.architecture)].filter(([module]) => modules.includes(module));
  for (const isHead of [false, true]) {
    const shapes = new Map(all.filter(([module]) => (module === HEAD_MODULE) === isHead));
    if (shapes.size === 0) continue;
    using owner = new Owner();
    const adapter = owner.keep(() => newAdapter(shapes, { rank: 1, alpha: 1, seed: 0, device: "cpu" }));
    for (const { b } of Object.values(adapter.layers)) scope(() => void op("normal_", b, 0, 1));
    const path = resolve(folder, `grpo-ma-probe-${randomUUID()}`);
    try {
      await blameAsync(`Cannot write an adapter for vLLM in ${folder}`, () =>
        buildFolder(path, (partial) => writeAdapter(partial, adapter, files, 0)),
      );
      if (await changesNothing(server, path, BATCHING_GAP, signal))
        throw new UserError(server.client.advice(isHead ? IGNORES_HEAD : IGNORES_ADAPTER));
    } finally {
      rmSync(path, { recursive: true, force: true });
    }
  }
}

/** Throws if the server ignores the adapter in `path`. Its effect may be slight, so any change counts. It needs the engine. */
export async function checkStored(
  server: VllmServer,
  stored: StoredAdapter,
  path: string,
  signal?: AbortSignal,
): Promise<void> {
  if (!(await changesNothing(server, path, 0, signal))) return;
  const isTrained = scope(() =>
    Object.values(loadAdapter(stored, "cpu").layers).some(({ b }) => op("abs", b).sum().item() > 0),
  );
  if (isTrained) throw new UserError(server.client.advice(IGNORES_ADAPTER));
}
