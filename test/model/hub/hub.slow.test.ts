/** Downloads, against a mock of the Hub on the loopback address. */
import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  rmSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import { afterEach, expect, it, onTestFinished, vi } from "vitest";
import { runTool } from "../../../src/engine/runtime/tools.js";
import { findWeights, openModel } from "../../../src/model/hub/model.js";
import { silent } from "../../../src/util/events.js";
import { fixture, scratch } from "../../support/files.js";
import { folderOf, LAYOUTS, layOut } from "../../support/layouts.js";
import { start } from "../../support/ranks.js";
import { collector } from "../../support/runs.js";
import { plainTask, rowsOf } from "../../support/tasks.js";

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
  const hub = { requests: [], storage: [], status: 0, fail: () => 0, send: (response, bytes) => response.end(bytes) };
  const storage = await listen((request, response) => {
    hub.storage.push(request.headers.authorization);
    hub.send(response, readFileSync(join(folder, request.url)), request);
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
    const failure = hub.fail(request, response) || hub.status;
    if (failure) return response.writeHead(failure).end();
    if (request.url.startsWith("/old/"))
      return response.writeHead(307, { location: request.url.replace("old", "org") }).end();
    if (!request.url.includes("/org/tiny/resolve/") || !existsSync(join(folder, name)))
      return response.writeHead(404, { "x-error-code": "EntryNotFound" }).end();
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

const partialsIn = (hub) => readdirSync(join(hub.root, "blobs")).filter((name) => name.includes("."));

it("goes on from where a download was cut, as often as that gets further", async () => {
  const hub = await mockHub(fixture("llama", "model"));
  const starts = [];
  hub.send = (response, bytes, { headers }) => {
    const start = Number(headers.range?.match(/^bytes=(\d+)-$/)[1] ?? 0);
    response.statusCode = start > 0 ? 206 : 200;
    if (starts.push(start) > 6) response.end(bytes.subarray(start));
    else response.write(bytes.subarray(start, start + 100), () => setTimeout(() => response.destroy(), 50));
  };
  expect((await fetchModel()).size).toBe(21);
  expect(starts).toEqual([0, 100, 200, 300, 400, 500, 600]);
  expect(partialsIn(hub)).toEqual([]);
});

it("stops a download that never ends", async () => {
  const hub = await mockHub(fixture("llama", "model"));
  hub.send = (response, bytes) => {
    const more = () => response.write(bytes, (error) => error ?? setImmediate(more));
    more();
  };
  await expect(fetchModel()).rejects.toThrow(/got \d+ of \d+ bytes/);
  expect(partialsIn(hub)).toEqual([]);
});

it("waits as long as the Hub asks, and does not remember a proxy's 404", async () => {
  const hub = await mockHub();
  const until = performance.now() + 1900;
  hub.fail = ({ url }, response) => {
    if (performance.now() > until) return url.endsWith("/tokenizer.json") ? 404 : 0;
    response.setHeader("retry-after", "2");
    return 429;
  };
  expect((await openModel("org/tiny", undefined, silent)).companions).not.toHaveProperty(["tokenizer.json"]);
  hub.fail = () => 503;
  expect((await openModel("org/tiny", COMMIT, silent)).companions).not.toHaveProperty(["tokenizer.json"]);
  hub.fail = () => 0;
  expect((await openModel("org/tiny", undefined, silent)).companions).toHaveProperty(["tokenizer.json"]);
});

it("waits out a RateLimit header, unless the cache can answer", async () => {
  const hub = await mockHub();
  let until = performance.now() + 1900;
  hub.fail = (_, response) =>
    performance.now() < until && response.setHeader("ratelimit", '"resolvers";r=0;t=1') && 429;
  const hooks = collector();
  await fetchModel("org/tiny", hooks.onProgress);
  until = Infinity;
  await fetchModel("org/tiny", hooks.onProgress);
  expect(hooks.messages).toEqual([
    expect.stringContaining("pause of 2 s"),
    expect.stringContaining("using the cached"),
  ]);
});

it("follows an absolute redirect within the Hub", async () => {
  const hub = await mockHub();
  hub.fail = ({ url }, response) =>
    url.startsWith("/old/") &&
    response.setHeader("location", process.env.HF_ENDPOINT + url.replace("old", "org")) &&
    307;
  expect((await fetchModel("old/tiny")).size).toBe(21);
});

it.each(["~/hf", "$HOME/hf"])("expands HF_HOME=%s", async (written) => {
  await mockHub();
  const home = folderOf({ "hf/token": "hf_stored" });
  for (const [name, value] of Object.entries({ HOME: home, HF_HOME: written, HF_TOKEN: "" })) vi.stubEnv(name, value);
  await fetchModel();
  expect(readdirSync(join(home, "hf/hub"))).toEqual(["models--org--tiny"]);
});

it("uses a cached gated model when the Hub refuses the token", async () => {
  const hub = await mockHub();
  await fetchModel();
  rmSync(join(hub.root, ".no_exist"), { recursive: true });
  hub.status = 401;
  const hooks = collector();
  expect((await fetchModel("org/tiny", hooks.onProgress)).size).toBe(21);
  expect(hooks.messages.join()).toMatch(/refuses access.*using the cached org\/tiny/);
  expect((await findWeights(await openModel("org/tiny", COMMIT, silent))).size).toBe(21);
});

it.each(LAYOUTS.slice(0, 5))("finds a data set's splits as `datasets` does: %#", async (layout) => {
  await mockHub(layOut(layout));
  for (const [split, files] of Object.entries(layout.splits)) {
    expect((await rowsOf(`org/tiny:${split}`, { task: plainTask })).map(({ data }) => data.file)).toEqual(files);
  }
});

it("fetches the images of the rows that it keeps", async () => {
  const picture = readFileSync(fixture("data/dot.png"));
  const rows = ["a.png", "images/b.png", "c.png"].map((image) => JSON.stringify({ image, keep: image !== "c.png" }));
  const pictures = { "data/a.png": picture, "images/b.png": picture, "data/c.png": picture };
  const hub = await mockHub(folderOf({ "data/train.jsonl": rows.join("\n"), ...pictures }));
  const read = await rowsOf("org/tiny", { task: plainTask, where: "keep=true" });
  expect(read.map(({ images }) => images[0].width)).toEqual([3, 3]);
  expect(hub.requests.filter(({ url }) => url.endsWith("c.png"))).toEqual([]);
});

function fetcher(...prefix) {
  const script = `import { findWeights, openModel } from "${pathToFileURL("dist/model/hub/model.js")}";
    console.log((await findWeights(await openModel("org/tiny", undefined, console.error))).size);`;
  return start([...prefix, process.execPath, "--input-type=module", "-e", script]);
}

it("blames the disk, not the network, when a file does not fit", async () => {
  const hub = await mockHub(fixture("llama", "model"));
  await openModel("org/tiny", undefined, silent);
  const { stderr } = await fetcher("sh", "-c", 'ulimit -f 1; exec "$@"', "sh").done;
  expect(stderr).toMatch(/UserError: Cannot store .*model.safetensors as .*file too large/);
  expect([hub.storage.length, partialsIn(hub)]).toEqual([1, []]);
});

it("downloads once for two processes, after one that was killed, and writes the token nowhere", async () => {
  const hub = await mockHub(fixture("llama", "model"));
  const killed = fetcher();
  hub.send = (response, bytes) => response.write(bytes.subarray(0, 100), () => killed.child.kill("SIGKILL"));
  await killed.done;
  expect(partialsIn(hub)).toHaveLength(2);
  for (const name of partialsIn(hub)) utimesSync(join(hub.root, "blobs", name), 0, 0);

  hub.send = (response, bytes) => setTimeout(() => response.end(bytes), 500);
  const results = await Promise.all([fetcher().done, fetcher().done]);
  expect(results.map(({ stdout }) => stdout)).toEqual(["21\n", "21\n"]);
  expect(hub.storage).toHaveLength(2);
  expect(partialsIn(hub)).toEqual([]);
  expect(JSON.stringify(results)).not.toContain("hf_secret");
  expect(spawnSync("grep", ["-r", "hf_secret", process.env.HF_HOME]).status).toBe(1);
});

it("keeps the token from a redirect that only looks relative, and from the tools that build the engine", async () => {
  const hub = await mockHub();
  const seen = [];
  const other = await listen((request, response) => response.end(void seen.push(request.headers.authorization)));
  hub.fail = (_, response) => response.setHeader("location", other.replace("http:", "")) && 307;
  await expect(fetchModel()).rejects.toThrow("did not answer as the Hub does");
  await expect(rowsOf("org/moved")).rejects.toThrow("Cannot download");
  expect(new Set(seen)).toEqual(new Set([undefined]));
  expect(await runTool("env", [])).toMatch(/^HF_HOME=/m);
  expect(await runTool("env", [])).not.toContain("hf_secret");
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
