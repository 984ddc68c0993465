/** The requests that we make of the Hub: what a file is, its bytes, and the files of a data set. */
import { createHash, randomUUID } from "node:crypto";
import { createWriteStream, existsSync, mkdirSync, renameSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import retry from "p-retry";
import { EnvHttpProxyAgent, fetch, type RequestInit, type Response } from "undici";
import { z } from "zod";
import { messageOf, UserError } from "../base/errors.js";
import { readText, validate } from "../base/files.js";
import { userCache } from "../base/folders.js";

/** The Hub gave no usable answer, which says nothing about whether the file exists. */
export class HubUnreachable extends UserError {}

export interface RemoteFile {
  url: string;
  commit: string;
  /** SHA-256 of a large file, or git's SHA-1 of a small one. */
  etag: string;
  size: number | undefined;
}

export function hubHome(): string {
  return process.env.HF_HOME || join(userCache(), "huggingface");
}

function endpoint(): string {
  return (process.env.HF_ENDPOINT || "https://huggingface.co").replace(/\/+$/, "");
}

function token(): string | undefined {
  const path = process.env.HF_TOKEN_PATH || join(hubHome(), "token");
  const value = (process.env.HF_TOKEN || (existsSync(path) ? readText(path) : "")).trim();
  if (/[^!-~]/.test(value)) throw new UserError("The Hugging Face token holds characters that no token has.");
  return value || undefined;
}

let dispatcher: EnvHttpProxyAgent | undefined;

/** fetch drops the token when a redirect leaves the Hub's origin. */
async function request(url: string, init: RequestInit): Promise<Response> {
  dispatcher ??= new EnvHttpProxyAgent();
  const secret = token();
  const headers = { "accept-encoding": "identity", ...(secret && { authorization: `Bearer ${secret}` }) };
  const response = await fetch(url, { ...init, headers, dispatcher });
  if (response.status < 500 && response.status !== 429) return response;
  await response.body?.cancel();
  throw new Error(`status ${response.status}`);
}

async function patiently<T>(url: string, work: () => Promise<T>): Promise<T> {
  try {
    return await retry(work, {
      retries: 3,
      minTimeout: 250,
      shouldRetry: ({ error }) => !(error instanceof UserError),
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
export function listDataset(id: string): Promise<{ commit: string; files: string[] }> {
  const url = `${endpoint()}/api/datasets/${id}`;
  return patiently(url, async () => {
    const response = await request(url, {});
    if (!response.ok) {
      throw new UserError(
        `${id} is no file here, and the Hub gave status ${response.status} for a data set of that name. A private one needs HF_TOKEN.`,
      );
    }
    const { sha, siblings } = validate(listing, await response.json(), url);
    return { commit: sha, files: siblings.map((sibling) => sibling.rfilename) };
  });
}

/** Undefined if the Hub has no such file. `repo` is a model's id, or "datasets/" and a data set's. */
export function describeFile(repo: string, revision: string, name: string): Promise<RemoteFile | undefined> {
  const first = `${endpoint()}/${repo}/resolve/${encodeURIComponent(revision)}/${name.split("/").map(encodeURIComponent).join("/")}`;
  return patiently(first, async () => {
    let url = first;
    let response = await request(url, { method: "HEAD", redirect: "manual" });
    // A relative redirect is a renamed repository. An absolute one is storage, and this answer has the facts.
    for (let hops = 0; hops < 5 && response.headers.get("location")?.startsWith("/"); hops++) {
      const next = new URL(response.headers.get("location") ?? "", url);
      if (next.origin !== new URL(url).origin || response.headers.has("x-linked-etag")) break;
      url = next.href;
      response = await request(url, { method: "HEAD", redirect: "manual" });
    }
    const { status, headers } = response;
    if (status === 404) return undefined;
    if (status >= 400) {
      throw new UserError(
        `The Hub refused ${repo} (status ${status}). Check the name; a gated or private model needs HF_TOKEN.`,
      );
    }
    const commit = headers.get("x-repo-commit") ?? "";
    const etag = (headers.get("x-linked-etag") ?? headers.get("etag") ?? "").replace(/^W\/|"/g, "");
    // Both become paths in the cache.
    if (!/^[0-9a-f]{40}$/.test(commit) || !/^[\w-]+$/.test(etag)) {
      throw new UserError(`${first} did not answer as the Hub does: it gave no commit or no ETag. Check HF_ENDPOINT.`);
    }
    const size = headers.get("x-linked-size") ?? (status === 200 ? headers.get("content-length") : null);
    return { url, commit, etag, size: size === null ? undefined : Number(size) };
  });
}

/** Writes the file at `path` only once its size and hash are right. */
export function downloadFile(file: RemoteFile, path: string, progress: (bytes: number) => void): Promise<void> {
  const isGitBlob = /^[0-9a-f]{40}$/.test(file.etag) && file.size !== undefined;
  const isHashed = isGitBlob || /^[0-9a-f]{64}$/.test(file.etag);
  mkdirSync(dirname(path), { recursive: true });
  return patiently(file.url, async () => {
    const partial = `${path}.${randomUUID()}.incomplete`;
    const digest = isGitBlob ? createHash("sha1").update(`blob ${file.size}\0`) : createHash("sha256");
    const { ok, status, body } = await request(file.url, {});
    if (!ok || !body) throw new UserError(`Cannot download ${file.url}: status ${status}.`);
    let received = 0;
    async function* counted(chunks: AsyncIterable<Uint8Array>): AsyncIterable<Uint8Array> {
      for await (const chunk of chunks) {
        digest.update(chunk);
        received += chunk.length;
        progress(received);
        yield chunk;
      }
    }
    try {
      // p-retry gives up on a TypeError that it does not know, and fetch reports a cut connection as one.
      await pipeline(counted(body), createWriteStream(partial)).catch((error: unknown) => {
        throw new Error(messageOf(error));
      });
      if (received !== (file.size ?? received)) throw new Error(`got ${received} of ${file.size} bytes`);
      if (isHashed && digest.digest("hex") !== file.etag) throw new Error("the content does not match its hash");
      renameSync(partial, path);
    } finally {
      rmSync(partial, { force: true });
    }
  });
}
