/** A model's files, from a folder or from the Hub through the cache that Python's huggingface_hub also uses. */
import { existsSync, mkdirSync, rmSync, symlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import { UserError } from "../base/errors.js";
import type { Notify } from "../base/events.js";
import { readText, writeText } from "../base/files.js";
import { isFolder } from "../base/folders.js";
import { describeFile, downloadFile, HubUnreachable, hubHome } from "./client.js";

export interface Repository {
  /** The Hub id, or the folder's absolute path. */
  id: string;
  /** The commit of a Hub model. */
  commit?: string;
  /** The local path of a file, fetched if need be; undefined if there is no such file. */
  find(name: string): Promise<string | undefined>;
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

function link(target: string, path: string): void {
  try {
    if (!existsSync(path)) rmSync(path, { force: true });
    symlinkSync(target, path);
  } catch (error) {
    if (!existsSync(path)) throw error;
  }
}

async function openHub(id: string, revision: string, probe: string, notify: Notify): Promise<Repository> {
  const cache = process.env.HF_HUB_CACHE || process.env.HUGGINGFACE_HUB_CACHE || join(hubHome(), "hub");
  const root = resolve(cache, `models--${id.replace("/", "--")}`);
  const ref = join(root, "refs", revision);
  const pinned = /^[0-9a-f]{40}$/.test(revision);
  let commit = pinned ? revision : existsSync(ref) ? readText(ref).trim() : undefined;
  let online = !isOffline();
  const isCached = commit !== undefined && existsSync(join(root, "snapshots", commit, probe));
  if (online && !(pinned && isCached)) {
    try {
      commit = (await describeFile(id, revision, probe))?.commit;
      if (!commit) throw new UserError(`${id} is no folder here, and the Hub has no ${probe} for it at ${revision}.`);
      if (!pinned) writeText(ref, commit);
    } catch (error) {
      if (!(error instanceof HubUnreachable && isCached)) throw error;
      notify({ type: "warning", message: `The Hub cannot be reached; using the cached ${id}.` });
      online = false;
    }
  }
  if (!commit) throw new UserError(`${id} is no folder here and is not in ${cache}, and HF_HUB_OFFLINE is set.`);
  const [at, snapshot] = [commit, join(root, "snapshots", commit)];

  async function find(name: string): Promise<string | undefined> {
    const [path, absent] = [join(snapshot, name), join(root, ".no_exist", at, name)];
    if (!online || existsSync(path) || existsSync(absent)) return existing(path);
    const file = await describeFile(id, at, name);
    if (!file) {
      writeText(absent, "");
      return undefined;
    }
    const blob = join(root, "blobs", file.etag);
    const total = Math.floor((file.size ?? 0) / 1e6);
    const progress = (bytes: number): void => {
      if (total >= 10) notify({ type: "progress", label: `${name} (MB)`, done: Math.floor(bytes / 1e6), total });
    };
    if (!existsSync(blob)) await downloadFile(file, blob, progress);
    mkdirSync(snapshot, { recursive: true });
    link(join("../../blobs", file.etag), path);
    return path;
  }
  return { id, commit, find };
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
