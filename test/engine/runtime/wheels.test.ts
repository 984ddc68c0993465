import { execFileSync } from "node:child_process";
import { hash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { createServer as createSecureServer } from "node:https";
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
  for (const name of Object.keys(process.env))
    if (/^PIP_|_proxy$|_CA_|^SSL_CERT/i.test(name)) vi.stubEnv(name, undefined);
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

describe("an index", () => {
  const PAGE = `<a href="/files/${WHEEL.file}">y</a>`;
  const answer = (request, response) =>
    request.url.startsWith("/files/") ? sendRange(request, response) : response.end(PAGE);

  /** Makes a server on a free port pip's index, and returns its host and port. */
  async function serve(server, scheme = "http") {
    await once(server.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => server.close().closeAllConnections());
    const host = `127.0.0.1:${server.address().port}`;
    vi.stubEnv("PIP_INDEX_URL", `${scheme}://${host}/simple`);
    return host;
  }

  function selfSigned() {
    const [key, cert] = [join(scratch(), "key.pem"), join(scratch(), "cert.pem")];
    const options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=index";
    const more = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert];
    execFileSync("openssl", [...options.split(" "), ...more], { stdio: "ignore" });
    return { path: cert, tls: { key: readFileSync(key), cert: readFileSync(cert) } };
  }

  it.each(["PIP_CERT", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])("is trusted by %s", async (name) => {
    const { path, tls } = selfSigned();
    await serve(createSecureServer(tls, answer), "https");
    vi.stubEnv("NODE_EXTRA_CA_CERTS", join(scratch(), "gone.pem")).stubEnv(name, path);
    await fetched();
  });

  it("is trusted by PIP_TRUSTED_HOST, which does not pass to a host that it redirects to", async () => {
    const { tls } = selfSigned();
    const storage = await serve(createSecureServer(tls, answer), "https");
    const redirect = (request, response) =>
      response.writeHead(302, { location: `https://${storage}${request.url}` }).end();
    const front = await serve(createSecureServer(tls, redirect), "https");
    vi.stubEnv("PIP_TRUSTED_HOST", front);
    await expect(fetched()).rejects.toThrow(/certificate.*set PIP_CERT .* or PIP_TRUSTED_HOST/);
    for (const hosts of [`${front} ${storage}`, "127.0.0.1"]) {
      vi.stubEnv("PIP_TRUSTED_HOST", hosts);
      await fetched();
    }
  });

  it("has links that are relative to its <base href>", async () => {
    const page = `<head><BASE target=_top href="/files/"></head><a data-requires-python=">=3" href='${WHEEL.file}'>y</a>`;
    await serve(
      createServer((request, response) =>
        request.url === `/files/${WHEEL.file}` ? sendRange(request, response) : response.end(page),
      ),
    );
    await fetched();
  });

  it.each([
    ["token@", "token:"],
    [":token@", ":token"],
    ["me:100%@", "me:100%"],
  ])("gets the login %s as pip sends it", async (login, sent) => {
    const { requests } = await index(sendRange, undefined, login);
    await fetched();
    expect(requests.map(({ headers }) => headers.authorization)).toEqual(Array(2).fill(`Basic ${btoa(sent)}`));
  });

  it("is left alone for as long as its Retry-After asks, in seconds or as a date", async () => {
    const [times, pauses] = [[], ["1", undefined, ...Array(5).fill(new Date(0).toUTCString())]];
    await serve(
      createServer((request, response) => {
        const pause = pauses[times.push(performance.now()) - 1];
        if (pause) response.writeHead(times.length > 1 ? 503 : 429, { "retry-after": pause }).end();
        else answer(request, response);
      }),
    );
    expect(JSON.stringify(await fetched())).toContain("asks for a pause of 1 s");
    expect([times.length, times[1] - times[0] > 990]).toEqual([8, true]);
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
