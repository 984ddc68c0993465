/** Finds a wheel by its file name in the user's package indexes, which speak Python's "simple" API. */
import { existsSync } from "node:fs";
import { join } from "node:path";
import { unescape as percentDecoded } from "node:querystring";
import { setTimeout as sleep } from "node:timers/promises";
import { rootCertificates } from "node:tls";
import { fileURLToPath } from "node:url";
import retry from "p-retry";
import { type Dispatcher, EnvHttpProxyAgent, fetch, type Response } from "undici";
import { messageOf, UserError } from "../../../util/errors.js";
import { type Notify, note } from "../../../util/events.js";
import { readText } from "../../../util/files.js";
import type { PipSettings } from "./pip-settings.js";

/** A file on this machine, or an address. */
export type Place = string | URL;

const isWeb = (place: string): boolean => /^https?:/i.test(place);

/** Writes a place for a message, without the password or token that an address may hold. */
export const shownPlace = (place: Place): string =>
  String(place)
    .replace(/\/\/[^/]*@/, "//")
    .replace(/[?#].*/, "");

/** Says why a request failed, and for a certificate that is not trusted, which settings would mend that. */
export function reasonOf(error: unknown): string {
  const reason = messageOf((error as Error).cause ?? error);
  return /certificate|altnames/i.test(reason)
    ? `${reason} (set PIP_CERT to a file with its certificate, or PIP_TRUSTED_HOST to its host)`
    : reason;
}

const hasLogin = ({ username, password }: URL): boolean => username !== "" || password !== "";

/** Returns the `href` of each element of one kind in a page. */
function addressesIn(html: string, tag: "a" | "base"): string[] {
  const pattern = new RegExp(`<${tag}\\s(?:"[^"]*"|'[^']*'|[^>"'])*?(?<![\\w-])href\\s*=\\s*["']?([^"'\\s>]+)`, "gi");
  return Array.from(html.matchAll(pattern), ([, address = ""]) => address.replaceAll("&amp;", "&"));
}

/** A request waits out a Retry-After this many times, as pip's do, and each time for at most this many seconds. */
const PAUSES = { most: 5, mostSeconds: 300 };

/** Returns the seconds that a busy server asks for, or NaN if it asks for none. Retry-After holds a number or a date. */
function pauseAskedBy({ status, headers }: Response): number {
  const asked = ([429, 503].includes(status) && headers.get("retry-after")) || "";
  const seconds = /^\d+$/.test(asked) ? Number(asked) : Math.ceil((Date.parse(asked) - Date.now()) / 1000);
  return Math.min(Math.max(0, seconds), PAUSES.mostSeconds);
}

function agentFor({ certificates, proxy }: PipSettings, checksCertificates: boolean): EnvHttpProxyAgent {
  const tls = {
    ...(certificates.length > 0 && { ca: [...rootCertificates, ...certificates.map((path) => readText(path))] }),
    ...(!checksCertificates && { rejectUnauthorized: false }),
  };
  const proxyUrl = proxy && (proxy.includes("://") ? proxy : `http://${proxy}`);
  return new EnvHttpProxyAgent({
    ...(proxyUrl && { httpProxy: proxyUrl, httpsProxy: proxyUrl }),
    connect: tls,
    requestTls: tls,
    // A mirror may fetch a large file whole before it answers.
    headersTimeout: 180_000,
    bodyTimeout: 60_000,
  });
}

export class PackageIndex implements AsyncDisposable {
  private readonly agents: Dispatcher[];
  private readonly dispatcher: Dispatcher;

  constructor(
    private readonly settings: PipSettings,
    private readonly notify: Notify,
  ) {
    const [checking, trusting] = [agentFor(settings, true), agentFor(settings, false)];
    this.agents = [checking, trusting];
    // The agent is chosen for each hop, so that a trusted host's redirect to another host is checked.
    this.dispatcher = checking.compose((dispatch) => (request, handler) => {
      const { hostname, port } = new URL(String(request.origin));
      const isTrusted = [hostname, `${hostname}:${port || 443}`].some((name) => settings.trustedHosts.includes(name));
      return isTrusted ? trusting.dispatch(request, handler) : dispatch(request, handler);
    });
  }

  /** A user, password or token in the address becomes a header, which fetch drops when a redirect leaves that origin. */
  async get(url: URL, more: Record<string, string>): Promise<Response> {
    const login = Buffer.from(percentDecoded(`${url.username}:${url.password}`)).toString("base64");
    const headers = { ...more, ...(hasLogin(url) && { authorization: `Basic ${login}` }) };
    const bare = Object.assign(new URL(url), { username: "", password: "" });
    for (let pauses = 0; ; pauses++) {
      const response = await fetch(bare, { headers, dispatcher: this.dispatcher });
      const seconds = pauseAskedBy(response);
      if (Number.isNaN(seconds)) return response;
      await response.body?.cancel();
      if (pauses === PAUSES.most) throw new UserError(`status ${response.status}, also after ${pauses} pauses`);
      this.notify(note(`${url.host} is busy, and asks for a pause of ${seconds} s.`));
      await sleep(1000 * seconds);
    }
  }

  private async linkOn(page: URL, file: string): Promise<URL | undefined> {
    const response = await this.get(page, { accept: "application/vnd.pypi.simple.v1+html, text/html;q=0.9" });
    const text = await response.text();
    if (response.status === 404) return undefined;
    if (!response.ok) throw new ([401, 403].includes(response.status) ? UserError : Error)(`status ${response.status}`);
    const [base = ""] = addressesIn(text, "base");
    const link = addressesIn(text, "a").find(
      (href) =>
        href
          .replace(/[?#].*/, "")
          .split("/")
          .at(-1) === file,
    );
    const url = link === undefined ? link : new URL(link, new URL(base, response.url));
    return url?.origin === page.origin && !hasLogin(url)
      ? Object.assign(url, { username: page.username, password: page.password })
      : url;
  }

  async find(file: string): Promise<Place> {
    const project = file.slice(0, file.indexOf("-")).replaceAll("_", "-");
    const { findLinks, indexes } = this.settings;
    const answers: string[] = [];
    for (const place of [...findLinks, ...indexes.map((index) => `${index.replace(/\/+$/, "")}/${project}/`)]) {
      try {
        const found = isWeb(place)
          ? await retry(() => this.linkOn(new URL(place), file), {
              retries: 2,
              minTimeout: 250,
              shouldRetry: ({ error }) => !(error instanceof UserError),
            })
          : [join(place.startsWith("file:") ? fileURLToPath(place) : place, file)].find(existsSync);
        if (found) return found;
        answers.push(`${shownPlace(place)} does not have it`);
      } catch (error) {
        answers.push(`${shownPlace(place)}: ${reasonOf(error)}`);
      }
    }
    throw new UserError(`Cannot find ${file} (${answers.join("; ") || "pip's settings name no index"}).`);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all(this.agents.map((agent) => agent.destroy()));
  }
}
