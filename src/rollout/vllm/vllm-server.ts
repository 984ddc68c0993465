/** A vLLM server as a run uses it: it checks the server, keeps the run's adapters on it, and asks for tokens. */
import { randomUUID } from "node:crypto";
import { z } from "zod";
import type { VllmServerSettings } from "../../config/settings/machine-settings.js";
import { pngUrl } from "../../images/decode.js";
import type { Sequence, UnexpandedPrompt } from "../../model/nn/layout.js";
import { must, UserError } from "../../util/errors.js";
import { unlessAborted } from "../../util/event-loop.js";
import type { Notify } from "../../util/events.js";
import { note } from "../../util/events.js";
import { option, phrase } from "../../util/phrase.js";
import { type ServerNeeds, serveCommand, shellWord } from "./serve-command.js";
import { GENERATE, NO_SUCH_PATH, ONE_FRONT_END, VllmClient, VllmRefusal } from "./vllm-client.js";

/** A folder in PEFT's format. The server caches prefixes by name, so other weights need another name. */
export interface ServedAdapter {
  name: string;
  path: string;
  /** How many optimizer updates its weights have had, if they are being trained. */
  policyVersion?: number;
}

export interface Completion {
  tokens: number[];
  logprobs: number[];
}

/** The start of a prompt that has images: its tokens with one placeholder for each, and the `length` that they expand to. */
export interface ImagePrompt extends Omit<UnexpandedPrompt, "pictures"> {
  urls: string[];
}

/** The body of a request to /v1/completions, without the model's name, and with the prompt's images if it has any. */
export type CompletionRequest = { prompt: number[]; max_tokens: number; images?: ImagePrompt } & Record<
  string,
  unknown
>;

export async function imagesOf({ views }: Sequence): Promise<ImagePrompt | undefined> {
  if (!views?.[0]) return undefined;
  const { pictures, ...prompt } = must(views[0].unexpanded)();
  return { ...prompt, urls: await Promise.all((await pictures()).map(pngUrl)) };
}

export const NO_TOWER = phrase`${option("useVllm")} does not take images with an adapter on the vision tower, as ${option("trainVisionTower", true)} makes.`;

interface Sending {
  done: Promise<void>;
  signal: AbortSignal;
}

const MOST_RELOADS = 3;
const UNLOAD_SECONDS = 5;

const listedModel = z.object({
  id: z.string(),
  root: z.string().nullish(),
  parent: z.string().nullish(),
  max_model_len: z.number().nullish(),
});
const modelList = z.object({
  data: z.array(listedModel).min(1),
});
const tokenIds = z.array(z.int().min(0)).min(1);
const choice = z
  .object({ token_ids: tokenIds, logprobs: z.object({ token_logprobs: z.array(z.number()) }) })
  .refine(({ token_ids, logprobs }) => token_ids.length === logprobs.token_logprobs.length);
const completions = z.object({ choices: z.array(choice).min(1) });

const generated = z.object({
  prompt_token_ids: z.array(z.int()),
  choices: z
    .array(
      z
        .object({ token_ids: tokenIds, logprobs: z.object({ content: z.array(z.object({ logprob: z.number() })) }) })
        .refine(({ token_ids, logprobs }) => token_ids.length === logprobs.content.length),
    )
    .min(1),
});

/** Whether two ids or paths name one model: they are equal, or one is the other's end, as a relative path is. */
function isSameModel(a: string, b: string): boolean {
  const [first, second] = [a, b].map((name) => `/${name.replace(/^(\.*\/)+|\/+$/g, "")}`) as [string, string];
  return first.endsWith(second) || second.endsWith(first);
}

const isUnknownModel = (error: unknown): boolean =>
  error instanceof VllmRefusal && error.status === 404 && !NO_SUCH_PATH.test(error.said);

export class VllmServer implements Disposable {
  readonly client: VllmClient;
  /** The most tokens that a prompt and its response may have there. */
  maxModelLen = Infinity;
  private baseModel = "";
  /** The adapters that have been sent, by name. `signal` is that of the call which sends one. */
  private readonly sent = new Map<string, Sending>();

  /** `checkRun` throws if the server does not suit the run's prompts or adapters. It is called each time that a server is met. */
  constructor(
    settings: VllmServerSettings,
    private readonly needs: ServerNeeds,
    private readonly notify: Notify,
    private readonly checkRun?: (server: VllmServer, signal?: AbortSignal) => Promise<void>,
  ) {
    this.client = new VllmClient(settings, serveCommand(needs, settings.vllmServerBaseUrl), notify);
  }

  /** Waits for the server, and checks that it can serve this run. */
  async connect(signal?: AbortSignal): Promise<void> {
    const { client, needs } = this;
    const { data } = this.read(modelList, await client.ask("models", undefined, signal), "a list of models");
    const { id } = needs.repository;
    const bases = data.filter(({ parent }) => !parent);
    const served = bases.find((model) => [model.id, model.root].some((name) => name && isSameModel(name, id)));
    if (!served) {
      const otherwise = `If that is a copy of the same model, add --served-model-name ${shellWord(id)}`;
      throw new UserError(client.advice(`serves ${bases[0]?.root ?? bases[0]?.id}, and not ${id}. ${otherwise}`));
    }
    this.baseModel = served.id;
    this.maxModelLen = served.max_model_len ?? Infinity;
    if (needs.logprobs) await this.checkLogprobs(signal);
    await this.checkRun?.(this, signal);
  }

  private async checkLogprobs(signal?: AbortSignal): Promise<void> {
    const { client, needs } = this;
    // With one token allowed, only a processed log-probability is 0.
    const probe = { prompt: [0], max_tokens: 1, temperature: 1, allowed_token_ids: [1] };
    const [logprob] = (await this.tokensFrom(this.baseModel, probe, signal)).logprobs;
    const mode = Math.abs(must(logprob)) < 1e-4 ? "processed" : "raw";
    if (mode !== needs.logprobs) {
      throw new UserError(
        client.advice(`gives ${mode} log-probabilities, and these settings need ${needs.logprobs} ones`),
      );
    }
  }

  /** Gives the answers to one request from the base model and from the adapter in `path`, which does not stay loaded. */
  async withoutAndWith(
    path: string,
    request: CompletionRequest,
    signal?: AbortSignal,
  ): Promise<[Completion, Completion]> {
    const adapter = { name: `grpo-ma-probe-${randomUUID()}`, path };
    await this.load(adapter, signal);
    try {
      return [
        await this.tokensFrom(this.baseModel, request, signal),
        await this.tokensFrom(adapter.name, request, signal),
      ];
    } catch (error) {
      throw isUnknownModel(error) ? this.keepsLosing(error) : error;
    } finally {
      await this.unload(adapter.name);
    }
  }

  private keepsLosing(cause: unknown): UserError {
    const fault = `lacks an adapter that it has just loaded, as when several servers share one address. ${ONE_FRONT_END}`;
    return new UserError(this.client.advice(fault), { cause });
  }

  /** Waits until the server has the adapter. Only the first call sends it. */
  async send(adapter: ServedAdapter, signal: AbortSignal): Promise<Sending> {
    for (;;) {
      const sending = this.sent.get(adapter.name) ?? { signal, done: this.load(adapter, signal) };
      this.sent.set(adapter.name, sending);
      try {
        await unlessAborted(sending.done, signal);
        return sending;
      } catch (error) {
        if (signal.aborted || !sending.signal.aborted) throw error;
        // Another call was aborted while it sent the adapter, so this one takes over.
        if (this.sent.get(adapter.name) === sending) this.sent.delete(adapter.name);
      }
    }
  }

  /** Asks the base model for tokens, or else `adapter`. */
  async complete(
    request: CompletionRequest,
    adapter: ServedAdapter | undefined,
    signal: AbortSignal,
  ): Promise<Completion> {
    if (!adapter) return this.tokensFrom(this.baseModel, request, signal);
    for (let reloads = 0; ; ) {
      const sending = await this.send(adapter, signal);
      try {
        return await this.tokensFrom(adapter.name, request, signal);
      } catch (error) {
        if (!isUnknownModel(error)) throw error;
        if (reloads++ === MOST_RELOADS) throw this.keepsLosing(error);
        if (this.sent.get(adapter.name) !== sending) continue;
        // The server has been started again, perhaps with other flags. The first request to notice acts for all.
        this.notify(note("The vLLM server has lost the adapter, so it is sent again."));
        this.sent.set(adapter.name, { signal, done: this.connect(signal).then(() => this.load(adapter, signal)) });
      }
    }
  }

  private async tokensFrom(
    model: string,
    { images, ...request }: CompletionRequest,
    signal?: AbortSignal,
  ): Promise<Completion> {
    if (images) return this.tokensAfterImages(model, request, images, signal);
    const body = { ...request, model, logprobs: 0, return_token_ids: true };
    const text = await this.client.ask("completions", body, signal, request.max_tokens);
    const first = must(this.read(completions, text, "token ids with their log-probabilities").choices[0]);
    return { tokens: first.token_ids, logprobs: first.logprobs.token_logprobs };
  }

  /** The server expands the images' placeholders itself, so this checks that it arrives at our tokens. */
  private async tokensAfterImages(
    model: string,
    { prompt, ...fields }: CompletionRequest,
    images: ImagePrompt,
    signal?: AbortSignal,
  ): Promise<Completion> {
    if (this.needs.vision?.adaptsTower) throw new UserError(NO_TOWER);
    const body = {
      model,
      token_ids: [...images.tokens, ...prompt.slice(images.length)],
      content_parts: images.urls.map((url) => ({ type: "image_url", url })),
      sampling_params: { ...fields, logprobs: 0 },
      return_token_ids: true,
    };
    const text = await this.client.ask(GENERATE, body, signal, fields.max_tokens);
    const { prompt_token_ids: theirs, choices } = this.read(generated, text, "a prompt's token ids with its response");
    // For Gemma 3, vLLM also joins line breaks that were sampled apart, so the comparison ends before the response.
    const at = prompt.slice(0, images.length - 1).findIndex((token, i) => token !== theirs[i]);
    if (at >= 0) {
      const fault = phrase`makes other tokens of a prompt's images than the trainer: ${theirs.length} in all for ${prompt.length},
          which differ from token ${at} on. Its --mm-processor-kwargs must agree with ${option("minPixels")} and ${option("maxPixels")}`;
      throw new UserError(this.client.advice(fault));
    }
    const { token_ids, logprobs } = must(choices[0]);
    return { tokens: token_ids, logprobs: logprobs.content.map(({ logprob }) => logprob) };
  }

  private read<T>(schema: z.ZodType<T>, text: string, wanted: string): T {
    try {
      return schema.parse(JSON.parse(text));
    } catch (error) {
      throw new UserError(this.client.advice(`did not give ${wanted}, so it is too old or not vLLM`), { cause: error });
    }
  }

  private async load({ name, path }: ServedAdapter, signal?: AbortSignal): Promise<void> {
    try {
      await this.client.ask("load_lora_adapter", { lora_name: name, lora_path: path }, signal);
    } catch (error) {
      // Another rank was first, or an earlier attempt's answer was lost.
      if (!(error instanceof VllmRefusal && /already been loaded/.test(error.said))) throw error;
    }
  }

  /** Unloading may fail harmlessly: another rank may have done it, and the server evicts adapters that nothing uses. */
  async unload(name: string): Promise<void> {
    this.sent.delete(name);
    await this.client.send("unload_lora_adapter", { lora_name: name }, UNLOAD_SECONDS).catch(() => {});
  }

  [Symbol.dispose](): void {
    void Promise.all([...this.sent.keys()].map((name) => this.unload(name))).then(() => this.client.close());
  }
}
