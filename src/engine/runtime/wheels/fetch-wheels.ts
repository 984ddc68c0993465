/** Downloads pinned wheels, checks them, and unpacks the files that are wanted. */
import { createHash } from "node:crypto";
import { createReadStream, createWriteStream, mkdirSync, rmSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import { promisify } from "node:util";
import retry from "p-retry";
import yauzl from "yauzl";
import { blameAsync, UserError } from "../../../util/errors.js";
import type { Notify } from "../../../util/events.js";
import { note } from "../../../util/events.js";
import { PackageIndex, reasonOf, shownPlace } from "./package-index.js";
import { pipSettings } from "./pip-settings.js";

export interface Wheel {
  file: string;
  bytes: number;
  sha256: string;
}

const sizeOf = (path: string): number => statSync(path, { throwIfNoEntry: false })?.size ?? 0;

async function isIntact(path: string, { sha256 }: Wheel): Promise<boolean> {
  const digest = createHash("sha256");
  await pipeline(createReadStream(path, { highWaterMark: 2 ** 20 }), digest);
  return digest.digest("hex") === sha256;
}

/** Downloads the part of the wheel that `path` lacks. An earlier process may have left the first part there. */
async function complete(
  index: PackageIndex,
  url: URL,
  wheel: Wheel,
  path: string,
  progress: (bytes: number) => void,
): Promise<void> {
  async function transfer(): Promise<void> {
    const held = sizeOf(path);
    if (held >= wheel.bytes) return;
    const { status, body } = await index.get(url, {
      "accept-encoding": "identity",
      ...(held > 0 && { range: `bytes=${held}-` }),
    });
    if (status >= 300 || !body) {
      await body?.cancel();
      throw new (status < 500 && ![408, 429].includes(status) ? UserError : Error)(`status ${status}`);
    }
    let received = status === 206 ? held : 0;
    async function* counted(chunks: AsyncIterable<Uint8Array>): AsyncIterable<Uint8Array> {
      for await (const chunk of chunks) {
        yield chunk;
        received += chunk.length;
        if (received > wheel.bytes) return;
        progress(received);
      }
    }
    await pipeline(counted(body), createWriteStream(path, { flags: status === 206 ? "a" : "w" }));
    if (received < wheel.bytes) throw new Error(`got ${received} of ${wheel.bytes} bytes`);
  }
  let furthest = sizeOf(path);
  await retry(transfer, {
    retries: 3,
    minTimeout: 250,
    shouldConsumeRetry() {
      const before = furthest;
      furthest = Math.max(furthest, sizeOf(path));
      return furthest === before;
    },
    shouldRetry: ({ error }) => !(error instanceof UserError),
  }).catch((error: unknown) => {
    throw new UserError(`Cannot download ${shownPlace(url)}: ${reasonOf(error)}. The next try goes on from there.`);
  });
}

/** Returns the path of a copy that has the pinned hash. */
async function obtain(
  index: PackageIndex,
  wheel: Wheel,
  path: string,
  progress: (bytes: number) => void,
): Promise<string> {
  const place = await index.find(wheel.file);
  const isResumed = sizeOf(path) > 0;
  if (typeof place !== "string") await complete(index, place, wheel, path, progress);
  const copy = typeof place === "string" ? place : path;
  if (await isIntact(copy, wheel)) return copy;
  rmSync(path, { force: true });
  // The fault may lie in the part that an earlier process left.
  if (isResumed) return obtain(index, wheel, path, progress);
  throw new UserError(`${shownPlace(place)} does not have the pinned SHA-256, ${wheel.sha256}, so it is not used.`);
}

/** Unpacks the wanted files into `folder`. yauzl refuses a name that would leave the folder. */
async function unpack(path: string, folder: string, isWanted: (name: string) => boolean): Promise<void> {
  const zip = await promisify<string, yauzl.Options, yauzl.ZipFile>(yauzl.open)(path, { autoClose: false });
  try {
    const entries: yauzl.Entry[] = [];
    await new Promise((done, fail) =>
      zip
        .on("entry", (entry) => entries.push(entry))
        .on("end", done)
        .on("error", fail),
    );
    for (const entry of entries.filter(({ fileName }) => !fileName.endsWith("/") && isWanted(fileName))) {
      const target = join(folder, entry.fileName);
      mkdirSync(dirname(target), { recursive: true });
      const content = await promisify<yauzl.Entry, NodeJS.ReadableStream>(zip.openReadStream).call(zip, entry);
      await pipeline(content, createWriteStream(target));
    }
  } finally {
    zip.close();
  }
}

/** `downloads` keeps what has arrived until all is unpacked, so that a process which is stopped loses nothing. */
export async function fetchWheels(
  wheels: readonly Wheel[],
  { folder, downloads, isWanted }: { folder: string; downloads: string; isWanted(name: string): boolean },
  notify: Notify,
): Promise<void> {
  await using index = new PackageIndex(pipSettings(), notify);
  const megabytes = (bytes: number): number => Math.ceil(bytes / 1e6);
  const total = megabytes(wheels.reduce((all, wheel) => all + wheel.bytes, 0));
  let [before, shown] = [0, -1];
  const progress = (bytes: number): void => {
    const done = megabytes(before + bytes);
    if (done !== shown) notify({ type: "progress", label: "libtorch, MB", done, total });
    shown = done;
  };
  mkdirSync(downloads, { recursive: true });
  const paths: string[] = [];
  for (const wheel of wheels) {
    paths.push(await obtain(index, wheel, join(downloads, wheel.file), progress));
    before += wheel.bytes;
  }
  notify(note("Unpacking libtorch."));
  for (const path of paths) await blameAsync(`Cannot unpack ${path}`, () => unpack(path, folder, isWanted));
  rmSync(downloads, { recursive: true });
}
