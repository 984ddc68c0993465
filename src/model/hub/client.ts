/**
 * The requests that we make of the Hub: what a file is, its bytes, and the files of a data set. `@huggingface/hub` would
 * not do here, since it neither resumes nor verifies a download, and cannot find a branch in the cache when offline.
 */
import { createHash, randomUUID } from "node:crypto";
import { createReadStream, existsSync, renameSync, rmSync } from "node:fs";
import { open } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import retry from "p-retry";
import type { Dispatcher, RequestInit, Response } from "undici";
import { z } from "zod";
import { blameAsync, messageOf, UserError } from "../../util/errors.js";
import type { Notify } from "../../util/events.js";
import { note } from "../../util/events.js";
import { readText, validate } from "../../util/files.js";
import { userCache } from "../../util/folders.js";

/** The Hub gave no usable answer, which says nothing about whether the file exists. */
export class HubUnreachable extends UserError {
  override code: UserError["code"] = "HUB_UNREACHABLE";
}

/** The Hub wants a token, or a better one. */
export class HubRefusal extends UserError {}

export interface RequestOptions {
  notify: Notify;
  /** Whether the cache can answer instead, which is better than waiting for a rate limit. */
  isCached?: boolean;
}

export interface RemoteFile {
  url: string;
  commit: string;
  /** SHA-256 of a large file, or git's SHA-1 of a small one. */
  etag: string;
  size: number | undefined;
}

/** Reads a path from the environment, and expands it. No shell has expanded `~` or `$HOME` if it was set in a .env file or a Dockerfile. */
export function pathVariable(name: string): string | undefined {
  return process.env[name]
    ?.replace(/^~(?=\/|$)/, homedir)
    .replace(/\$(?:(\w+)|\{(\w+)\})/g, (written, bare, braced) => process.env[bare ?? braced] ?? written);
}

export function hubHome(): string {
  return pathVariable("HF_HOME") || join(userCache(), "huggingface");
}

function endpoint(): string {
  return (process.env.HF_ENDPOINT || "https://huggingface.co").replace(/\/+$/, "");
}

function token(): string | undefined {
  const path = pathVariable("HF_TOKEN_PATH") || join(hubHome(), "token");
  const value = (process.env.HF_TOKEN || (existsSync(path) ? readText(path) : "")).trim();
  if (/[^!-~]/.test(value)) throw new UserError("The Hugging Face token holds characters that no token has.");
  return value || undefined;
}

/** The Hub counts requests in windows of five minutes. */
const MAX_PAUSE_SECONDS = 301;

/** `RateLimit: "api";r=0;t=55` says that no request remains for 55 seconds, rounded down. */
function pauseAskedBy({ status, headers }: Response): number {
  const reset = status === 429 ? headers.get("ratelimit")?.match(/;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)/)?.[1] : undefined;
  return reset === undefined ? Number(headers.get("retry-after")) : Number(reset) + 1;
}

/** A failure that is worth a retry. */
class TransientError extends Error {
  constructor(
    message: string,
    readonly details: { pauseSeconds?: number; madeProgress?: boolean },
  ) {
    super(message);
  }
}

let dispatcher: Dispatcher | undefined;

/** Sends a request with the token, so `url` must be the Hub's. fetch drops the token when a redirect leaves that origin. */
async function request(url: string, init: RequestInit, more: Record<string, string> = {}): Promise<Response> {
  const { EnvHttpProxyAgent, fetch } = await import("undici");
  dispatcher ??= new EnvHttpProxyAgent({ headersTimeout: 30_000, bodyTimeout: 60_000 });
  const secret = token();
  const headers = { ...more, "accept-encoding": "identity", ...(secret && { authorization: `Bearer ${secret}` }) };
  const response = await fetch(url, { ...init, headers, dispatcher });
  if (response.status < 500 && ![408, 429].includes(response.status)) return response;
  await response.body?.cancel();
  throw new TransientError(`status ${response.status}`, { pauseSeconds: pauseAskedBy(response) });
}

async function withRetries<T>(url: string, { notify, isCached }: RequestOptions, work: () => Promise<T>): Promise<T> {
  const detailsOf = (error: Error): TransientError["details"] => (error instanceof TransientError ? error.details : {});
  try {
    return await retry(work, {
      retries: 3,
      minTimeout: 250,
      shouldConsumeRetry: ({ error }) => !detailsOf(error).madeProgress,
      shouldRetry: async ({ error }) => {
        const seconds = Math.min(detailsOf(error).pauseSeconds || 0, MAX_PAUSE_SECONDS);
        if (seconds > 0 && isCached) return false;
        if (seconds > 0) notify(note(`The Hub is busy, and asks for a pause of ${seconds} s.`));
        await sleep(1000 * seconds);
        return !(error instanceof UserError);
      },
    });
  } catch (error) {
    if (error instanceof UserError) throw error;
    throw new HubUnreachable(
      `Cannot download ${url}: ${messageOf((error as Error).cause ?? error)}. ` +
        "Check the network, HTTPS_PROXY and HF_ENDPOINT, or give a model folder.",
    );
  }
}

const listing = z.object({
  sha: z.string().regex(/^[0-9a-f]{40}$/),
  siblings: z.array(
    z.object({ rfilename: z.string().refine((name) => !name.split("/").includes(".."), "leaves the repository") }),
  ),
});

/** A data set's newest commit and its files. */
export function listDataset(id: string, options: RequestOptions): Promise<{ commit: string; files: string[] }> {
  const url = `${endpoint()}/api/datasets/${id}`;
  return withRetries(url, options, async () => {
    const response = await request(url, {});
    if (!response.ok) {
      throw new ([401, 403].includes(response.status) ? HubRefusal : UserError)(
        `${id} is no file here, and the Hub gave status ${response.status} for a data set of that name. A private one needs HF_TOKEN.`,
      );
    }
    const { sha, siblings } = validate(listing, await response.json(), url);
    return { commit: sha, files: siblings.map((sibling) => sibling.rfilename) };
  });
}

/** A 404 is final only if the Hub itself says that the commit has no such file; a proxy's 404 may be temporary. */
export interface AbsentFile {
  isFinal: boolean;
}

/** `repo` is a model's id, or "datasets/" and a data set's. */
export function describeFile(
  repo: string,
  revision: string,
  name: string,
  options: RequestOptions,
): Promise<RemoteFile | AbsentFile> {
  const first = `${endpoint()}/${repo}/resolve/${encodeURIComponent(revision)}/${name.split("/").map(encodeURIComponent).join("/")}`;
  return withRetries(first, options, async () => {
    let url = first;
    let response = await request(url, { method: "HEAD", redirect: "manual" });
    // A redirect within the Hub is a renamed repository or its cache. Any other leads to storage, and its own headers describe the file.
    for (let hops = 0; hops < 5 && response.headers.has("location"); hops++) {
      const next = new URL(response.headers.get("location") ?? "", url);
      if (next.origin !== new URL(url).origin || response.headers.has("x-linked-etag")) break;
      url = next.href;
      response = await request(url, { method: "HEAD", redirect: "manual" });
    }
    const { status, headers } = response;
    if (status === 404) return { isFinal: headers.get("x-error-code") === "EntryNotFound" };
    if (status >= 400) {
      throw new HubRefusal(
        `The Hub refused ${repo} (status ${status}). Check the name; a gated or private model needs HF_TOKEN.`,
      );
    }
    const commit = headers.get("x-repo-commit") ?? "";
    const etag = (headers.get("x-linked-etag") ?? headers.get("etag") ?? "").replace(/^W\/|"/g, "");
    // The commit and the ETag become paths in the cache, so they must be plain names.
    if (!/^[0-9a-f]{40}$/.test(commit) || !/^[\w-]+$/.test(etag)) {
      throw new UserError(`${first} did not answer as the Hub does: it gave no commit or no ETag. Check HF_ENDPOINT.`);
    }
    const size = headers.get("x-linked-size") ?? (status === 200 ? headers.get("content-length") : null);
    return { url, commit, etag, size: size === null ? undefined : Number(size) };
  });
}

/** Whether a file has the hash in its ETag. An ETag that is not a hash, as on some mirrors, matches any file. */
async function matchesHash(path: string, size: number, etag: string): Promise<boolean> {
  if (!/^([0-9a-f]{40}|[0-9a-f]{64})$/.test(etag)) return true;
  const digest = etag.length === 40 ? createHash("sha1").update(`blob ${size}\0`) : createHash("sha256");
  for await (const chunk of createReadStream(path, { highWaterMark: 2 ** 20 })) digest.update(chunk);
  return digest.digest("hex") === etag;
}

/** Writes the file at `path` only once its size and hash are right. A cut transfer goes on from where it stopped. */
export async function downloadFile(
  file: RemoteFile,
  path: string,
  options: RequestOptions,
  progress: (bytes: number) => void,
): Promise<void> {
  const partial = `${path}.${randomUUID()}.partial`;
  const onDisk = <T>(work: () => Promise<T>): Promise<T> => blameAsync(`Cannot store ${file.url} as ${path}`, work);
  const output = await onDisk(() => open(partial, "a"));
  let [received, furthest] = [0, 0];
  const startOver = (): Promise<void> => {
    received = 0;
    return onDisk(() => output.truncate());
  };

  async function transfer(): Promise<void> {
    const { ok, status, body } = await request(file.url, {}, received > 0 ? { range: `bytes=${received}-` } : {});
    if (status !== 206 || received === 0) await startOver();
    if (status === 416) throw new Error("status 416");
    if (!ok || !body) throw new UserError(`Cannot download ${file.url}: status ${status}.`);
    try {
      for await (const chunk of body as AsyncIterable<Uint8Array>) {
        received += chunk.length;
        if (received > (file.size ?? received)) break;
        await onDisk(() => output.appendFile(chunk));
        progress(received);
      }
    } catch (error) {
      if (error instanceof UserError) throw error;
      const madeProgress = status === 206 && received > furthest;
      furthest = Math.max(furthest, received);
      throw new TransientError(messageOf(error), { madeProgress });
    }
    const size = received;
    received = 0;
    if (size !== (file.size ?? size)) throw new Error(`got ${size} of ${file.size} bytes`);
    await onDisk(() => output.sync());
    if (!(await matchesHash(partial, size, file.etag))) throw new Error("the content does not match its hash");
  }

  try {
    await withRetries(file.url, options, transfer);
    renameSync(partial, path);
  } finally {
    await output.close();
    rmSync(partial, { force: true });
  }
}
