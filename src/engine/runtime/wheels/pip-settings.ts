/** Where pip would look for packages, by its environment variables and config files. Neither pip nor Python need be there. */
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { readText } from "../../../util/files.js";

export interface PipSettings {
  indexes: string[];
  /** Folders of wheels, and pages that link to them. */
  findLinks: string[];
  /** A file of certificates to trust. */
  cert: string | undefined;
  proxy: string | undefined;
}

/** A later one overrides an earlier one. */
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

/** As Python's configparser reads it, where indented lines go on with a value and no comment follows one. */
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
  return {
    indexes: /^(1|y|yes|t|true|on)$/i.test(setting("no-index") ?? "") ? [] : indexes,
    findLinks: listed("find-links").map(expanded),
    cert: cert && expanded(cert),
    proxy: setting("proxy"),
  };
}
