/** Downloads, against a mock of the Hub on the loopback address. */
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, readlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import { afterEach, expect, it, onTestFinished, vi } from "vitest";
import { silent } from "../src/base/events.js";
import { findWeights, openModel } from "../src/hub/model.js";
import { fixture, scratch } from "./support/files.js";
import { collector } from "./support/runs.js";
import { rowsOf } from "./support/tasks.js";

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
    const name = request.url.replace(/.*\/resolve\/\w+\//, "");
    const served = (route) => request.url === `/api/datasets/${route}`;
    if (served("org/tiny")) {
      const siblings = readdirSync(folder, { recursive: true })
        .filter((path) => path.includes("."))
        .map((rfilename) => ({ rfilename }));
      return response.end(JSON.stringify({ sha: COMMIT, siblings }));
    }
    if (hub.status) return response.writeHead(hub.status).end();
    if (request.url.startsWith("/old/"))
      return response.writeHead(307, { location: request.url.replace("old", "org") }).end();
    if (!request.url.includes("/org/tiny/resolve/") || !existsSync(join(folder, name)))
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
    GRPO_MA_CACHE: home,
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

it("reads a data set by subset and split, and again offline", async () => {
  const folder = scratch();
  const write = (name, text) => {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), text);
  };
  for (const name of ["main/train-0", "main/train-1", "main/test-0", "other/x"])
    write(`${name}.csv`, `question,answer\n${name},1\n`);
  await mockHub(folder);
  const questions = async (name) => (await rowsOf(name)).map(({ row }) => row.question);
  expect(await questions("org/tiny")).toEqual(["main/train-0", "main/train-1"]);
  expect(await questions("org/tiny:test")).toEqual(["main/test-0"]);
  await expect(questions("org/tiny:validation")).rejects.toThrow("Its splits: train, test");
  await expect(questions("org/absent")).rejects.toThrow("no file here, and the Hub gave status 404");

  const subset = (name, split) => `- config_name: ${name}\n  data_files:\n  - split: ${split}\n    path: ${name}/*\n`;
  write("README.md", `---\nconfigs:\n${subset("main", "train")}${subset("other", "hard")}---\nText`);
  await expect(questions("org/tiny")).rejects.toThrow("has the subsets main, other");
  expect(await questions("org/tiny:other:hard")).toEqual(["other/x"]);
  vi.stubEnv("HF_HUB_OFFLINE", "1");
  expect(await questions("org/tiny:other:hard")).toEqual(["other/x"]);
});
