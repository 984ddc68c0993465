/** `eval` and `generate` on a vLLM server. This process loads no weights, and leaves the GPU to the server. */
import { hash } from "node:crypto";
import { statSync } from "node:fs";
import { dirname, resolve } from "node:path";
import type { VllmServerSettings } from "../config/settings/vllm-settings.js";
import { openAdapter, type StoredAdapter } from "../model/hub/adapter.js";
import type { Source } from "../policy/load.js";
import { type ServedAdapter, VllmServer } from "../rollout/vllm/vllm-server.js";
import { must } from "../util/errors.js";
import type { Notify } from "../util/events.js";

/** Its name follows from its file, so that ranks agree on it and other weights get another. */
function asServed({ tensors }: StoredAdapter): ServedAdapter {
  const file = resolve(must([...tensors.values()][0]).path);
  const { size, mtimeMs } = statSync(file);
  return { name: `grpo-ma-${hash("sha256", `${file} ${size} ${mtimeMs}`).slice(0, 16)}`, path: dirname(file) };
}

/** The adapter stays on the server, where the next evaluation of it finds it. */
export async function serveSource(
  { files, adapter }: Source,
  settings: VllmServerSettings,
  notify: Notify,
  signal?: AbortSignal,
): Promise<{ server: VllmServer; adapter?: () => Promise<ServedAdapter> }> {
  const stored = adapter === undefined ? undefined : await openAdapter(adapter, files.architecture, notify);
  const server = new VllmServer(settings, { repository: files.repository, loraRank: stored?.rank }, notify);
  await server.connect(signal);
  const served = stored && asServed(stored);
  return { server, adapter: served && (async () => served) };
}
