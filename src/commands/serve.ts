/** An OpenAI-compatible server for a model, a checkpoint or a run. */
import { existsSync } from "node:fs";
import { basename, resolve as resolvePath } from "node:path";
import { given, parseSettings, refuseIfAny } from "../config/options.js";
import type { AnyRow, OptionsOf } from "../scoring/task.js";
import { completions } from "../serve/completions.js";
import { History } from "../serve/history.js";
import { addressOf, digestOf, isLoopback, listen } from "../serve/http.js";
import { hasTaggedThought } from "../serve/turn.js";
import { encodePrompt, promptsOf } from "../setup/encode.js";
import { openModel, PLANNED_TOKENS, readHeldModel } from "../setup/model.js";
import { resolve, withTaskName } from "../setup/resolve.js";
import { defaultSystemPrompt } from "../setup/system-message.js";
import { blameAsync, must } from "../util/errors.js";
import { type Hooks, type WatchedHooks, withHooks } from "../util/events.js";
import { option, phrase } from "../util/phrase.js";
import { Resources } from "../util/resources.js";

export type ServeOptions<Row = AnyRow> = OptionsOf<"serve", Row>;

export interface Server extends AsyncDisposable {
  /** The URL that a client is given, which ends in /v1. */
  baseURL: string;
  /** The name under which /v1/models lists the model. */
  model: string;
  /** Ends the requests under way, and frees the port and the weights, as `await using` does. */
  close(): Promise<void>;
}

async function start<Row>(options: ServeOptions<Row>, hooks: WatchedHooks): Promise<Server> {
  const notify = hooks.onProgress;
  const own = parseSettings("serve", withTaskName(options));
  const key = own.apiKey ?? (process.env.GRPO_MA_API_KEY?.trim() || undefined);
  const address = await blameAsync(option("host", own.host), () => addressOf(own.host));
  if (!key && !isLoopback(address))
    refuseIfAny([phrase`Other machines can reach ${option("host", own.host)}, so set a key in GRPO_MA_API_KEY.`]);

  const spec = await resolve("loadModel", given(options, "loadModel"), notify);
  const { settings, source } = spec;
  const task = must(spec.tasks.named);
  using text = await readHeldModel(spec, [task], notify);
  const promptLimit = Math.min(settings.maxPromptTokens ?? Infinity, text.chat.contextLength - 1);
  using resources = new Resources();
  const planned = { ...promptsOf([], task), longest: Math.min(PLANNED_TOKENS, promptLimit) };
  const { sampler } = resources.use(await openModel(spec, text, planned, hooks)).responder(settings);
  const { tools, mcpServers, respond, rollout } = task.task;
  const hasEpisodes = [tools, mcpServers, respond, rollout, settings.tools].some(Boolean);
  const answer = completions({
    chat: text.chat,
    settings,
    notify,
    encode: (row) => encodePrompt(row, text),
    task,
    system: defaultSystemPrompt(spec),
    // A model with no run or task is in the tagged form only by default, and any thought that it writes is its own.
    keepsThought: hasTaggedThought(task) && Boolean(source || settings.task || settings.tags === "guided"),
    promptLimit,
    history: hasEpisodes ? new History() : undefined,
    sampler,
    sampling: settings,
  });

  // A client need not learn where the server keeps its files.
  const model = existsSync(settings.model) ? basename(resolvePath(settings.model)) : settings.model;
  const wanted = key && digestOf(key);
  const answererFor = (digest: string) => (!wanted || digest === wanted ? answer : undefined);
  const endpoint = await listen({ address, port: own.port, model, answererFor, notify });
  const held = resources.moveTo({});
  const close = (): Promise<void> => endpoint.close().finally(() => held[Symbol.dispose]());
  return { baseURL: endpoint.baseURL, model, close, [Symbol.asyncDispose]: close };
}

/** Loads a model, and settles once the server is ready. The hooks' signal stops the loading, or later the server. */
export async function serve<Row = AnyRow>(options: ServeOptions<Row>, hooks: Hooks = {}): Promise<Server> {
  let server: Server | undefined;
  try {
    const ready = await withHooks(hooks, async (watched) => (server = await start(options, watched)));
    hooks.signal?.addEventListener("abort", () => void ready.close(), { once: true });
    return ready;
  } catch (error) {
    // A hook may still fail after the server has started.
    await server?.close();
    throw error;
  }
}
