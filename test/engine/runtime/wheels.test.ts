import { hash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import { afterEach, beforeEach, describe, expect, it, onTestFinished, vi } from "vitest";
import { fetchWheels } from "../../../src/engine/runtime/wheels/fetch-wheels.js";
import { pipSettings } from "../../../src/engine/runtime/wheels/pip-settings.js";
import { file, scratch } from "../../support/files.js";
import { zip } from "../../support/zip.js";

const LIBRARY = randomBytes(200_000);
const BYTES = zip({ "lib/a.so": LIBRARY, "a.py": "pass" });
const pinned = (bytes) => ({
  file: "some_lib-1.0-py3-none-any.whl",
  bytes: bytes.length,
  sha256: hash("sha256", bytes),
});
const WHEEL = pinned(BYTES);

beforeEach(() => {
  for (const name of Object.keys(process.env)) if (/^PIP_|_proxy$/i.test(name)) vi.stubEnv(name, undefined);
  vi.stubEnv("PIP_CONFIG_FILE", "/dev/null");
});
afterEach(() => vi.unstubAllEnvs());

function sendRange(request, response, bytes = BYTES, most = Infinity) {
  const from = Number(request.headers.range?.match(/\d+/)[0] ?? 0);
  response.writeHead(from ? 206 : 200, { "content-length": bytes.length - from });
  if (from + most >= bytes.length) response.end(bytes.subarray(from));
  else response.write(bytes.subarray(from, from + most), () => setTimeout(() => response.destroy(), 30));
}

/** Starts an index, makes it pip's, and returns its address and the requests that it gets. */
async function index(sendFile = sendRange, link = `../../files/${WHEEL.file}#sha256=0`, login = "") {
  const requests = [];
  const server = createServer((request, response) => {
    requests.push(request);
    if (request.url === "/simple/some-lib/") response.end(`<a href="other.whl">x</a><a href="${link}">y</a>`);
    else if (request.url.startsWith("/files/")) sendFile(request, response);
    else response.writeHead(404).end();
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const url = `http://${login}127.0.0.1:${server.address().port}`;
  vi.stubEnv("PIP_INDEX_URL", `${url}/simple`);
  return { url, requests, ranges: () => requests.flatMap(({ headers }) => headers.range ?? []) };
}

async function fetched(root = scratch(), wheel = WHEEL) {
  const events = [];
  const places = { folder: join(root, "out"), downloads: join(root, "downloads") };
  await fetchWheels([wheel], { ...places, isWanted: (name) => name.endsWith(".so") }, (event) => events.push(event));
  expect(readFileSync(join(root, "out/lib/a.so")).equals(LIBRARY)).toBe(true);
  expect(readdirSync(root, { recursive: true }).sort()).toEqual(["out", "out/lib", "out/lib/a.so"]);
  return events;
}

function withPart(part) {
  const root = scratch();
  mkdirSync(join(root, "downloads"));
  writeFileSync(join(root, "downloads", WHEEL.file), part);
  return root;
}

describe("a wheel", () => {
  it("comes from the index with progress, and only the wanted files stay", async () => {
    await index();
    expect(await fetched()).toContainEqual({ type: "progress", label: "libtorch, MB", done: 1, total: 1 });
  });

  it("goes on after each cut", async () => {
    const { ranges } = await index((request, response) => sendRange(request, response, BYTES, 40_000));
    await fetched();
    expect(ranges().length).toBeGreaterThan(4);
  });

  it("goes on from what an earlier process left", async () => {
    const { ranges } = await index();
    await fetched(withPart(BYTES.subarray(0, 5000)));
    expect(ranges()).toEqual(["bytes=5000-"]);
  });

  it("starts over if that part is damaged, or the server knows no ranges", async () => {
    await index();
    await fetched(withPart("damaged"));
    await index((_, response) => response.end(BYTES));
    await fetched(withPart(BYTES.subarray(0, 5000)));
  });

  it("is refused, and not kept, if its hash is wrong", async () => {
    await index((_, response) => response.end(Buffer.from(BYTES).fill(0, 100, 200)));
    const root = scratch();
    await expect(fetched(root)).rejects.toThrow("pinned SHA-256");
    expect(readdirSync(root, { recursive: true })).toEqual(["downloads"]);
  });

  it("comes from an extra index, or from a folder", async () => {
    const { url } = await index();
    vi.stubEnv("PIP_INDEX_URL", `${url}/empty`).stubEnv("PIP_EXTRA_INDEX_URL", `${url}/simple/`);
    await fetched();
    const local = file(WHEEL.file, BYTES);
    vi.stubEnv("PIP_NO_INDEX", "1").stubEnv("PIP_FIND_LINKS", dirname(local));
    await fetched();
    expect(existsSync(local)).toBe(true);
  });

  it("sends an index's password to that index alone, and never prints it", async () => {
    const own = await index(sendRange, undefined, "me:p%40ss@");
    await fetched();
    expect(own.requests.map(({ headers }) => headers.authorization)).toEqual(Array(2).fill(`Basic ${btoa("me:p@ss")}`));
    const storage = await index();
    await index(sendRange, `${storage.url}/files/${WHEEL.file}`, "me:secret@");
    await fetched();
    expect(storage.requests.map(({ headers }) => headers.authorization)).toEqual([undefined]);
    await index((_, response) => response.writeHead(403).end(), undefined, "me:secret@");
    await expect(fetched()).rejects.toThrow(/^Cannot download http:\/\/127.*status 403/);
  });
});

it("reads pip's config files as pip does", () => {
  const lines = [
    "\ufeff# note",
    "[global]",
    "index_url = http://a/simple",
    "extra-index-url:",
    "  http://b/#x",
    "",
    "\thttp://c",
  ];
  const home = dirname(file("unused", ""));
  mkdirSync(join(home, "pip"));
  writeFileSync(
    join(home, "pip/pip.conf"),
    [...lines, "[install]", "Index-URL=http://d", "[wheel]", "no-index=yes"].join("\r\n"),
  );
  vi.stubEnv("PIP_CONFIG_FILE", undefined).stubEnv("XDG_CONFIG_HOME", home);
  expect(pipSettings().indexes).toEqual(["http://d", "http://b/#x", "http://c"]);
  vi.stubEnv("PIP_INDEX_URL", "http://e");
  expect(pipSettings().indexes[0]).toBe("http://e");
  vi.stubEnv("PIP_CONFIG_FILE", "/dev/null").stubEnv("PIP_INDEX_URL", "");
  expect(pipSettings().indexes).toEqual(["https://pypi.org/simple"]);
});
