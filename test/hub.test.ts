/** Downloads, against a mock of the Hub on the loopback address. */
import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { afterEach, expect, it, onTestFinished, vi } from "vitest";
import { silent } from "../src/base/events.js";
import { findWeights, openModel } from "../src/hub/model.js";
import { fixture, scratch } from "./support/files.js";
import { collector } from "./support/runs.js";

const COMMIT = "ab".repeat(20);
const digest = (name, ...parts) => parts.reduce((hash, part) => hash.update(part), createHash(name)).digest("hex");

async function listen(handler) {
  const server = createServer(handler);
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  onTestFinished(() => void server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

/** Like the Hub, it serves small files itself and redirects weights to storage on another origin. */
async function mockHub(folder = fixture("llama", "version4")) {
  const hub = { requests: [], storage: [], status: 0, send: (response, bytes) => response.end(bytes) };
  const storage = await listen((request, response) => {
    hub.storage.push(request.headers.authorization);
    hub.send(response, readFileSync(join(folder, request.url)));
  });
  const endpoint = await listen((request, response) => {
    hub.requests.push(request);
    const name = request.url.split("/").at(-1);
    if (hub.status) return response.writeHead(hub.status).end();
    if (request.url.startsWith("/old/"))
      return response.writeHead(307, { location: request.url.replace("old", "org") }).end();
    if (!request.url.startsWith("/org/tiny/resolve/") || !existsSync(join(folder, name)))
      return response.writeHead(404).end();
    const bytes = readFileSync(join(folder, name));
    response.setHeader("x-repo-commit", COMMIT);
    if (name.endsWith(".safetensors")) {
      const linked = { "x-linked-etag": `"${digest("sha256", bytes)}"`, "x-linked-size": bytes.length };
      return response.writeHead(302, { location: `${storage}/${name}`, ...linked }).end();
    }
    const etag = `W/"${digest("sha1", `blob ${bytes.length}\0`, bytes)}"`;
    response.writeHead(200, { etag, "content-length": bytes.length }).end(bytes);
  });
  const home = scratch();
  const env = {
    HF_ENDPOINT: endpoint,
    HF_HOME: home,
    HF_HUB_CACHE: "",
    HF_HUB_OFFLINE: "",
    HF_TOKEN: "hf_secret",
    no_proxy: "*",
  };
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  return Object.assign(hub, { root: join(home, "hub/models--org--tiny") });
}

const fetchModel = async (id = "org/tiny", notify = silent) => findWeights(await openModel(id, undefined, notify));

afterEach(() => vi.unstubAllEnvs());

it("fills the standard cache, and sends the token to the Hub alone", async () => {
  const hub = await mockHub();
  expect((await fetchModel()).size).toBe(21);
  expect(readFileSync(join(hub.root, "refs/main"), "utf8")).toBe(COMMIT);
  expect(readlinkSync(join(hub.root, "snapshots", COMMIT, "config.json"))).toMatch(/^\.\.\/\.\.\/blobs\/[0-9a-f]{40}$/);
  expect(new Set(hub.requests.map((request) => request.headers.authorization))).toEqual(new Set(["Bearer hf_secret"]));
  expect(new Set(hub.storage)).toEqual(new Set([undefined]));
  hub.requests.length = 0;
  await fetchModel();
  expect(hub.requests.map((request) => request.method)).toEqual(["HEAD"]);
});

it("makes no request offline, and falls back on the cache when the Hub is down", async () => {
  const hub = await mockHub();
  vi.stubEnv("HF_HUB_OFFLINE", "1");
  await expect(fetchModel()).rejects.toThrow("HF_HUB_OFFLINE is set");
  vi.stubEnv("HF_HUB_OFFLINE", "0");
  await fetchModel();
  const count = hub.requests.length;
  vi.stubEnv("HF_HUB_OFFLINE", "true");
  expect((await fetchModel()).size).toBe(21);
  expect(hub.requests).toHaveLength(count);
  vi.stubEnv("HF_HUB_OFFLINE", "");
  hub.status = 503;
  const hooks = collector();
  await fetchModel("org/tiny", hooks.onProgress);
  expect(hooks.messages).toEqual(["The Hub cannot be reached; using the cached org/tiny."]);
  await expect(fetchModel("org/other")).rejects.toThrow(/status 503.*HF_ENDPOINT/);
});

it("follows a renamed repository, and serves two downloads at once", async () => {
  await mockHub();
  const both = await Promise.all([fetchModel("old/tiny"), fetchModel("old/tiny")]);
  expect(both.map((weights) => weights.size)).toEqual([21, 21]);
});

it("retries a cut download, and never caches a corrupt one", async () => {
  const hub = await mockHub(fixture("llama", "model"));
  hub.send = (response, bytes) => response.end(Buffer.alloc(bytes.length));
  await expect(fetchModel()).rejects.toThrow("does not match its hash");
  expect(readdirSync(join(hub.root, "blobs")).filter((name) => name.length !== 40)).toEqual([]);
  hub.send = (response, bytes) => {
    hub.send = (again) => again.end(bytes);
    response.write(bytes.subarray(0, 100), () => response.destroy());
  };
  expect((await fetchModel()).size).toBe(21);
});

it("says what is wrong with a name", async () => {
  const hub = await mockHub();
  await expect(fetchModel("org/missing")).rejects.toThrow(
    "org/missing is no folder here, and the Hub has no config.json",
  );
  await expect(fetchModel("./no/such/folder")).rejects.toThrow("neither a folder nor a Hub id");
  hub.status = 401;
  await expect(fetchModel()).rejects.toThrow("needs HF_TOKEN");
});
