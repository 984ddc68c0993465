/** Where pip would look for packages, by its environment variables and config files. Neither pip nor Python need be there. */
import { existsSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { readText } from "../../../util/files.js";

export interface PipSettings {
  indexes: string[];
  /** Folders of wheels, and pages that link to them. */
  findLinks: string[];
  /** Files of certificates to trust beside Node's own. */
  certificates: string[];
  /** Hosts, as HOST or HOST:PORT, whose certificates are not checked. */
  trustedHosts: string[];
  proxy: string | undefined;
}

/** The variables through which pip's libraries, and Node, take further certificates. */
const CERTIFICATE_VARIABLES = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"];

/** Returns pip's config files in the order in which they are read. A later file overrides an earlier one. */
function configFiles(): string[] {
  const { PIP_CONFIG_FILE: named, XDG_CONFIG_DIRS, XDG_CONFIG_HOME, VIRTUAL_ENV, CONDA_PREFIX } = process.env;
  if (named === "/dev/null") return [];
  const system = [...(XDG_CONFIG_DIRS || "/etc/xdg").split(":"), "/Library/Application Support"];
  const user = [XDG_CONFIG_HOME || join(homedir(), ".config"), join(homedir(), "Library/Application Support")];
  const folders = [
    ...system.map((folder) => join(folder, "pip")),
    "/etc",
    ...(named && existsSync(named) ? [] : [join(homedir(), ".pip"), ...user.map((folder) => join(folder, "pip"))]),
    VIRTUAL_ENV || CONDA_PREFIX || [],
  ].flat();
  return [...folders.map((folder) => join(folder, "pip.conf")), ...(named ? [named] : [])].filter(existsSync);
}

/** Parses a file as Python's configparser does: indented lines continue a value, and no comment can follow a value. */
function entriesOf(text: string): [key: string, value: string][] {
  const entries: [string, string][] = [];
  let [section, depth] = ["", Infinity];
  for (const line of text.split(/\r\n?|\n/).filter((line) => !/^\s*([#;]|$)/.test(line))) {
    const [indent, last] = [line.search(/\S/), entries.at(-1)];
    const [, header, key = "", value = ""] = line.trim().match(/^\[(.+)\]|^([^=:]+?)\s*[=:]\s*(.*)/) ?? [];
    if (last && indent > depth) last[1] += `\n${line.trim()}`;
    else if (header) [section, depth] = [header, Infinity];
    else {
      entries.push([`${section}.${key.toLowerCase().replaceAll("_", "-").replace(/^--/, "")}`, value]);
      depth = indent;
    }
  }
  return entries;
}

export function pipSettings(): PipSettings {
  const stored = new Map(configFiles().flatMap((path) => entriesOf(readText(path))));
  const setting = (key: string): string | undefined =>
    process.env[`PIP_${key.toUpperCase().replaceAll("-", "_")}`] ||
    stored.get(`install.${key}`) ||
    stored.get(`global.${key}`);
  const listed = (key: string): string[] => setting(key)?.match(/\S+/g) ?? [];
  const expanded = (path: string): string => path.replace(/^~(?=\/|$)/, homedir);
  const indexes = [listed("index-url")[0] ?? "https://pypi.org/simple", ...listed("extra-index-url")];
  const cert = setting("cert");
  const bundles = CERTIFICATE_VARIABLES.flatMap((name) => process.env[name] || []).filter((path) =>
    statSync(path, { throwIfNoEntry: false })?.isFile(),
  );
  return {
    indexes: /^(1|y|yes|t|true|on)$/i.test(setting("no-index") ?? "") ? [] : indexes,
    findLinks: listed("find-links").map(expanded),
    certificates: [...(cert ? [expanded(cert)] : []), ...bundles],
    trustedHosts: listed("trusted-host").map((host) => host.toLowerCase()),
    proxy: setting("proxy"),
  };
}
