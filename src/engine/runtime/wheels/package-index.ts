/** Finds a wheel by its file name in the user's package indexes, which speak Python's "simple" API. */
import { existsSync } from "node:fs";
import { join } from "node:path";
import { rootCertificates } from "node:tls";
import { fileURLToPath } from "node:url";
import retry from "p-retry";
import { EnvHttpProxyAgent, fetch, type Response } from "undici";
import { messageOf, UserError } from "../../../util/errors.js";
import { readText } from "../../../util/files.js";
import type { PipSettings } from "./pip-settings.js";

/** A file on this machine, or an address. */
export type Place = string | URL;

const isWeb = (place: string): boolean => /^https?:/i.test(place);

/** Without the password that an index's address may hold. */
export const shownPlace = (place: Place): string =>
  String(place)
    .replace(/\/\/[^/]*@/, "//")
    .replace(/[?#].*/, "");

export const reasonOf = (error: unknown): string => messageOf((error as Error).cause ?? error);

export class PackageIndex implements AsyncDisposable {
  private readonly dispatcher: EnvHttpProxyAgent;

  constructor(private readonly settings: PipSettings) {
    const { cert, proxy } = settings;
    const tls = cert ? { ca: [...rootCertificates, readText(cert)] } : undefined;
    const proxyUrl = proxy && (proxy.includes("://") ? proxy : `http://${proxy}`);
    this.dispatcher = new EnvHttpProxyAgent({
      ...(proxyUrl && { httpProxy: proxyUrl, httpsProxy: proxyUrl }),
      ...(tls && { connect: tls, requestTls: tls }),
      // A mirror may fetch a large file whole before it answers.
      headersTimeout: 180_000,
      bodyTimeout: 60_000,
    });
  }

  /** A user and password in the address become a header, which fetch drops when a redirect leaves that origin. */
  get(url: URL, more: Record<string, string>): Promise<Response> {
    const login = Buffer.from(decodeURIComponent(`${url.username}:${url.password}`)).toString("base64");
    const headers = { ...more, ...(url.username && { authorization: `Basic ${login}` }) };
    const bare = Object.assign(new URL(url), { username: "", password: "" });
    return fetch(bare, { headers, dispatcher: this.dispatcher });
  }

  private async linkOn(page: URL, file: string): Promise<URL | undefined> {
    const response = await this.get(page, { accept: "application/vnd.pypi.simple.v1+html, text/html;q=0.9" });
    const text = await response.text();
    if (response.status === 404) return undefined;
    if (!response.ok) throw new ([401, 403].includes(response.status) ? UserError : Error)(`status ${response.status}`);
    const links = Array.from(text.matchAll(/\bhref\s*=\s*["']?([^"'\s>]+)/gi), ([, link = ""]) => link);
    const link = links.find(
      (href) =>
        href
          .replace(/[?#].*/, "")
          .split("/")
          .at(-1) === file,
    );
    const url = link === undefined ? link : new URL(link.replaceAll("&amp;", "&"), response.url);
    return url?.origin === page.origin ? Object.assign(url, { username: page.username, password: page.password }) : url;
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

  [Symbol.asyncDispose](): Promise<void> {
    return this.dispatcher.destroy();
  }
}
