/** A model's or a data set's files, from a folder or from the Hub through the cache that Python's huggingface_hub also uses. */
import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, renameSync, symlinkSync } from "node:fs";
import { dirname, join, relative, resolve } from "node:path";
import { z } from "zod";
import { engineCache } from "../../engine/runtime/tools.js";
import { UserError } from "../../util/errors.js";
import type { Notify } from "../../util/events.js";
import { warning } from "../../util/events.js";
import { readJson, readText, writeJson, writeText } from "../../util/files.js";
import { isFolder } from "../../util/folders.js";
import { makeOnce } from "../../util/once.js";
import {
  describeFile,
  downloadFile,
  HubRefusal,
  HubUnreachable,
  hubHome,
  listDataset,
  pathVariable,
  type RequestOptions,
} from "./client.js";

export interface Repository {
  /** The Hub id, or the folder's absolute path. */
  id: string;
  /** The commit of a Hub model. */
  commit?: string;
  /** The local path of a file, fetched if need be; undefined if there is no such file. */
  find(name: string): Promise<string | undefined>;
}

/** A data set, with the paths of all its files. */
export interface Listed extends Repository {
  files: string[];
}

export async function requireFile(repository: Repository, name: string): Promise<string> {
  const path = await repository.find(name);
  if (path) return path;
  const hint = repository.commit && isOffline() ? " in the cache, and HF_HUB_OFFLINE is set" : "";
  throw new UserError(`${repository.id} has no ${name}${hint}.`);
}

function isOffline(): boolean {
  return /^(1|on|yes|true)$/i.test(process.env.HF_HUB_OFFLINE ?? "");
}

function existing(path: string): string | undefined {
  return existsSync(path) ? path : undefined;
}

/** Replaces the link by renaming, so that a process which has just found the link never misses it. */
function link(target: string, path: string): void {
  const partial = `${path}.${randomUUID()}.partial`;
  symlinkSync(target, partial);
  renameSync(partial, path);
}

function cacheOf(kind: "models" | "datasets", id: string): string {
  const cache = pathVariable("HF_HUB_CACHE") || pathVariable("HUGGINGFACE_HUB_CACHE") || join(hubHome(), "hub");
  return resolve(cache, `${kind}--${id.replace("/", "--")}`);
}

/** Returns a function that finds the files of one commit. `route` is the repository's place in the Hub's addresses. */
function snapshotOf(
  route: string,
  root: string,
  commit: string,
  online: boolean,
  options: RequestOptions,
): Repository["find"] {
  const { notify } = options;
  return async (name) => {
    const [path, absent] = [join(root, "snapshots", commit, name), join(root, ".no_exist", commit, name)];
    if (!online || existsSync(path) || existsSync(absent)) return existing(path);
    // A file that got a mirror's plain 404 is requested again, and counts as absent only while the Hub is out of reach.
    const unconfirmed = `${absent}.unconfirmed`;
    const file = await describeFile(route, commit, name, { notify }).catch((error: unknown) => {
      if (error instanceof HubUnreachable && existsSync(unconfirmed)) return { isFinal: false };
      if (error instanceof HubRefusal && options.isCached) return undefined;
      throw error;
    });
    if (!file) return undefined;
    if ("isFinal" in file) {
      writeText(file.isFinal ? absent : unconfirmed, "");
      return undefined;
    }
    const blob = join(root, "blobs", file.etag);
    const total = Math.floor((file.size ?? 0) / 1e6);
    const progress = (bytes: number): void => {
      if (total >= 10) notify({ type: "progress", label: `${name} (MB)`, done: Math.floor(bytes / 1e6), total });
    };
    const download = (): Promise<void> => downloadFile(file, blob, { notify }, progress);
    await makeOnce(blob, () => existsSync(blob), download, notify);
    mkdirSync(dirname(path), { recursive: true });
    link(relative(dirname(path), blob), path);
    return path;
  };
}

/** Runs `ask`, or returns undefined where the cache must serve instead: offline, with the Hub out of reach, or without the token that fetched it. */
async function askHub<T>(id: string, isCached: boolean, notify: Notify, ask: () => Promise<T>): Promise<T | undefined> {
  if (isOffline()) {
    if (isCached) return undefined;
    throw new UserError(`${id} is not on this machine or in the Hugging Face cache, and HF_HUB_OFFLINE is set.`);
  }
  try {
    return await ask();
  } catch (error) {
    if (!isCached || !(error instanceof HubUnreachable || error instanceof HubRefusal)) throw error;
    const cause = error instanceof HubRefusal ? "refuses access, which HF_TOKEN may give" : "cannot be reached";
    notify(warning(`The Hub ${cause}; using the cached ${id}.`));
    return undefined;
  }
}

async function openHub(id: string, revision: string, probe: string, notify: Notify): Promise<Repository> {
  const root = cacheOf("models", id);
  const ref = join(root, "refs", revision);
  const pinned = /^[0-9a-f]{40}$/.test(revision);
  const known = pinned ? revision : existsSync(ref) ? readText(ref).trim() : "";
  const isCached = known !== "" && existsSync(join(root, "snapshots", known, probe));
  const current = await askHub(id, isCached, notify, async () => {
    if (pinned && isCached) return known;
    const file = await describeFile(id, revision, probe, { notify, isCached });
    if ("isFinal" in file) {
      throw new UserError(`${id} is no folder here, and the Hub has no ${probe} for it at ${revision}.`);
    }
    if (!pinned && file.commit !== known) writeText(ref, file.commit);
    return file.commit;
  });
  const commit = current ?? known;
  // A cached, pinned commit needed no request, so the Hub can first refuse access when a file is not in the cache.
  return {
    id,
    commit,
    find: snapshotOf(id, root, commit, current !== undefined, { notify, isCached: pinned && isCached }),
  };
}

const storedListing = z.object({ commit: z.string().regex(/^[0-9a-f]{40}$/), files: z.array(z.string()) });

/** The list of files is cached too: offline, a snapshot alone could not show that a shard is missing. */
export async function openDataset(id: string, notify: Notify): Promise<Listed> {
  const root = cacheOf("datasets", id);
  const stored = resolve(engineCache(), "datasets", `${id.replace("/", "--")}.json`);
  const isCached = existsSync(stored);
  const current = await askHub(id, isCached, notify, () => listDataset(id, { notify, isCached }));
  if (current) {
    writeJson(stored, current);
    writeText(join(root, "refs/main"), current.commit);
  }
  const { commit, files } = current ?? readJson(stored, storedListing);
  return { id, commit, files, find: snapshotOf(`datasets/${id}`, root, commit, current !== undefined, { notify }) };
}

/** `probe` is a file that the repository must have. */
export async function openRepository(
  id: string,
  revision: string | undefined,
  probe: string,
  notify: Notify,
): Promise<Repository> {
  if (isFolder(id)) return { id: resolve(id), find: async (name) => existing(resolve(id, name)) };
  if (existsSync(id)) throw new UserError(`${id} is a file. Give the folder that holds the model.`);
  if (!/^(\w[\w.-]*\/)?\w[\w.-]*$/.test(id)) throw new UserError(`${id} is neither a folder nor a Hub id.`);
  if (revision && !/^\w[\w.-]*(\/\w[\w.-]*)*$/.test(revision)) throw new UserError(`${revision} is not a revision.`);
  return openHub(id, revision ?? "main", probe, notify);
}
