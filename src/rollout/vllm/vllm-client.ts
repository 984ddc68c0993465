/** Requests to a vLLM server, with patience for one that is down, busy or starting again. */
import pLimit from "p-limit";
import retry from "p-retry";
import type { Agent } from "undici";
import type { VllmServerSettings } from "../../config/settings/machine-settings.js";
import { messageOf, phraseOf, UserError } from "../../util/errors.js";
import type { Notify } from "../../util/events.js";
import { warning } from "../../util/events.js";
import { option, type Phrase, phrase, type Wording } from "../../util/phrase.js";

/** The only path that takes both token ids and images. The others lie under /v1. */
export const GENERATE = "inference/v1/generate";
const urlPath = (path: string): string => (path === GENERATE ? `/${path}` : `/v1/${path}`);

/** This many requests fill the server's batch, and stay well within the usual limit of 1,024 open files. */
const IN_FLIGHT = 512;

/** A refusal that the server would repeat, so that there is no point in trying again. */
export class VllmRefusal extends UserError {
  constructor(
    message: Wording,
    readonly status: number,
    /** The server's own words. */
    readonly said: string,
  ) {
    super(message);
  }
}

/** Each of several API servers would know only the adapters that were sent to it, so vLLM loads none at run time there. */
export const ONE_FRONT_END = "With --data-parallel-size, it also needs --api-server-count 1";

/** What the server says of a path that it lacks. A model that it lacks has the same status, and other words. */
export const NO_SUCH_PATH = /"detail": ?"Not Found"/;

/** vLLM's words for a flag that is missing, and what they mean for a run. Some come with status 403 or 500. */
const CAUSES: [RegExp, Wording][] = [
  [/LoRA is not enabled/, "was started without --enable-lora"],
  [/Scale-out endpoints are disabled/, "takes no images without --enable-scale-out"],
  [/greater than max_lora_rank/, "was started with too low a --max-lora-rank"],
  [
    /No adapter found for/,
    phrase`cannot see the adapter's folder. In training, set ${option("vllmAdapterFolder")} to one that both
        see under the same path. To check an adapter on lm_head, other commands need such a folder in TMPDIR`,
  ],
  [/maximum context length|max_model_len/, "has too low a --max-model-len for the prompt and its response"],
];

function causeOf(path: string, status: number, said: string): Wording | undefined {
  const known = CAUSES.find(([words]) => words.test(said))?.[1];
  // A server that is up gives 500 for any adapter that it cannot load. With a dead engine, it is about to exit.
  if (!known && status === 500 && path === "load_lora_adapter" && !/EngineDead|EngineCore encountered/.test(said))
    return "could not load the adapter";
  if (known || status >= 500 || status === 408 || status === 429) return known;
  if (status === 401 || status === 403) return "wants its key in VLLM_API_KEY";
  if (status === 404 && path === "load_lora_adapter")
    return `was started without VLLM_ALLOW_RUNTIME_LORA_UPDATING=1. ${ONE_FRONT_END}`;
  if (NO_SUCH_PATH.test(said) && path === GENERATE) return "is too old to take images beside token ids";
  return status === 404 && path === "models" ? "lacks the API of `vllm serve`" : `refused ${urlPath(path)}`;
}

export class VllmClient {
  private readonly base: string;
  private readonly slots = pLimit(IN_FLIGHT);
  private agent?: Agent;
  private isWaiting = false;

  /** `command` is the `vllm serve` command that would start a server fit for this run. */
  constructor(
    private readonly settings: VllmServerSettings,
    private readonly command: string,
    private readonly notify: Notify,
  ) {
    this.base = settings.vllmServerBaseUrl.replace(/(\/v1)?\/*$/, "");
  }

  /** A message about the server, which ends in the command that starts it rightly. */
  advice(fault: Wording): Phrase {
    return phrase`The vLLM server at ${this.base} ${fault}. Start it with:\n  ${this.command}`;
  }

  /** Sends a request once, and gives the text of the answer. */
  async send(path: string, body: object | undefined, seconds: number, signal?: AbortSignal): Promise<string> {
    const { Agent, request } = await import("undici");
    this.agent ??= new Agent({ headersTimeout: 0, bodyTimeout: 0 });
    signal?.throwIfAborted();
    const key = process.env.VLLM_API_KEY?.trim();
    const late = new AbortController();
    const silence = phrase`no answer in ${Math.ceil(seconds)} s; if it is only slow, raise ${option("vllmServerTimeout")}`;
    const timer = setTimeout(() => late.abort(new UserError(silence)), 1000 * seconds);
    try {
      const response = await request(`${this.base}${urlPath(path)}`, {
        method: body ? "POST" : "GET",
        headers: { "content-type": "application/json", ...(key && { authorization: `Bearer ${key}` }) },
        body: body && JSON.stringify(body),
        dispatcher: this.agent,
        signal: AbortSignal.any([late.signal, ...(signal ? [signal] : [])]),
      });
      const [status, text] = [response.statusCode, await response.body.text()];
      if (status === 200) return text;
      const answer = `status ${status}: ${text.replace(/\s+/g, " ").slice(0, 400)}`;
      const cause = causeOf(path, status, text);
      throw cause ? new VllmRefusal(this.advice(phrase`${cause} (${answer})`), status, text) : new Error(answer);
    } finally {
      clearTimeout(timer);
    }
  }

  /** Tries until the timeout has passed since the first failure. An attempt gets more time if it asks for many `tokens`. */
  async ask(path: string, body: object | undefined, signal: AbortSignal | undefined, tokens = 0): Promise<string> {
    const patience = this.settings.vllmServerTimeout;
    let failedAt: number | undefined;
    const shouldRetry = ({ error, attemptNumber }: { error: Error; attemptNumber: number }): boolean => {
      failedAt ??= performance.now();
      if (error instanceof VllmRefusal || signal?.aborted) return false;
      // A first failure is mostly a connection that the server closed while this process was computing.
      if (attemptNumber > 1 && !this.isWaiting) {
        this.isWaiting = true;
        const message = this.advice(
          phrase`is not answering (${reasonOf(error)}), so the run waits up to ${patience} s`,
        );
        this.notify(warning(message));
      }
      return performance.now() - failedAt < 1000 * patience;
    };
    const attempt = (): Promise<string> => this.send(path, body, patience * (1 + tokens / 1000), signal);
    try {
      const pauses = { retries: Infinity, minTimeout: 50, maxTimeout: 3000, randomize: true };
      return await this.slots(() => retry(attempt, { ...pauses, shouldRetry, signal }));
    } catch (error) {
      signal?.throwIfAborted();
      if (error instanceof VllmRefusal) throw error;
      throw new UserError(this.advice(phrase`did not answer for ${patience} s (${reasonOf(error)})`), { cause: error });
    } finally {
      // An outage may also end in a refusal, as when a restarted server lacks the adapter. The next one gets a warning too.
      if (failedAt !== undefined) this.isWaiting = false;
    }
  }

  async close(): Promise<void> {
    await this.agent?.destroy();
  }
}

/** A refused connection to a name with several addresses has a code and no message. */
const reasonOf = (error: unknown): Wording =>
  messageOf(error) ? phraseOf(error) : String((error as { code?: string }).code);
