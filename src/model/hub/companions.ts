/** The small files beside a model's weights: its tokenizer, chat template, image processor and generation config. */
import { hash, randomUUID } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { engineCache } from "../../engine/runtime/tools.js";
import { type JsonObject, jsonObject, readJson, readText, writeJson } from "../../util/files.js";
import type { Repository } from "./repository.js";

const TOKENIZER_CONFIG = "tokenizer_config.json";
const TEXT_FILES = [
  "tokenizer.json",
  TOKENIZER_CONFIG,
  "special_tokens_map.json",
  "chat_template.jinja",
  "generation_config.json",
] as const;

const VISION_FILES = [
  "preprocessor_config.json",
  "processor_config.json",
  "video_preprocessor_config.json",
  "chat_template.json",
] as const;

/** A model's tokenizer.json lists its added tokens, but an adapter may bring new ones in this file alone. */
const ADDED_TOKENS = "added_tokens.json";

type Name = (typeof TEXT_FILES | typeof VISION_FILES)[number] | typeof ADDED_TOKENS;

/** The local path of each file that exists. */
export type Companions = Partial<Record<Name, string>>;

async function findAll(repository: Repository, names: readonly Name[]): Promise<Companions> {
  const found = await Promise.all(names.map(async (name) => [name, await repository.find(name)]));
  return Object.fromEntries(found.filter(([, path]) => path));
}

const readConfig = (path: string | undefined): JsonObject => (path ? readJson(path, jsonObject) : {});

/** The entries of added_tokens.json, in the form of a tokenizer config's `added_tokens_decoder`. */
function addedTokensIn(path: string, namedTokens: JsonObject): JsonObject {
  const special = Object.entries(namedTokens)
    .flatMap(([key, value]) => (/_tokens?$/.test(key) ? value : []))
    .map((token) => (token as JsonObject | null)?.content ?? token);
  const ids = Object.entries(readJson(path, z.record(z.string(), z.int())));
  return Object.fromEntries(ids.map(([content, id]) => [id, { content, special: special.includes(content) }]));
}

/** Writes a tokenizer config to the cache, under a name that follows from its content, and returns the path. */
function cachedConfig(config: JsonObject): string {
  const path = join(engineCache(), "tokenizers", `${hash("sha256", JSON.stringify(config))}.json`);
  if (!existsSync(path)) writeJson(path, config);
  return path;
}

/**
 * The adapter's files in place of the base model's. Transformers 4 and 5 keep one setting in different files, so a file
 * of the base is also left out where it would override what the adapter says in another.
 */
function overlaid(base: Companions, { [ADDED_TOKENS]: addedTokens, ...own }: Companions): Companions {
  const [baseConfig, ownConfig] = [readConfig(base[TOKENIZER_CONFIG]), readConfig(own[TOKENIZER_CONFIG])];
  const hasTemplate = own["chat_template.jinja"] || own["chat_template.json"] || ownConfig.chat_template;
  const overridden = [
    own[TOKENIZER_CONFIG] && "special_tokens_map.json",
    own["preprocessor_config.json"] && "processor_config.json",
    ...(hasTemplate ? ["chat_template.jinja", "chat_template.json"] : []),
  ];
  const kept = Object.entries(base).filter(([name]) => !overridden.includes(name));
  const companions: Companions = { ...Object.fromEntries(kept), ...own };

  // The tokenizer's config must keep the base's template where the adapter has none, and must list every added token.
  const config = own[TOKENIZER_CONFIG] ? ownConfig : baseConfig;
  const missing: JsonObject = {};
  if (!hasTemplate && !config.chat_template && baseConfig.chat_template)
    missing.chat_template = baseConfig.chat_template;
  if (addedTokens) {
    const listed = addedTokensIn(addedTokens, { ...readConfig(companions["special_tokens_map.json"]), ...config });
    // Transformers takes this key as the whole list, so it must also have the tokens that tokenizer.json adds.
    const stored = (readConfig(companions["tokenizer.json"]).added_tokens ?? []) as JsonObject[];
    const known = Object.fromEntries(stored.map(({ id, ...token }) => [id, token]));
    missing.added_tokens_decoder = { ...listed, ...known, ...(config.added_tokens_decoder as JsonObject | undefined) };
  }
  if (Object.keys(missing).length > 0) companions[TOKENIZER_CONFIG] = cachedConfig({ ...config, ...missing });
  return companions;
}

/** `adapterFiles` has the contents of the adapter's own files, since its folder may be gone before they are saved. */
export async function findCompanions(
  base: Repository,
  adapter: Repository | undefined,
  hasVision: boolean,
): Promise<{ companions: Companions; adapterFiles: Map<string, Buffer> }> {
  const names = [...TEXT_FILES, ...(hasVision ? VISION_FILES : [])];
  const companions = await findAll(base, names);
  if (!adapter || adapter.id === base.id) return { companions, adapterFiles: new Map() };
  const own = await findAll(adapter, [...names, ADDED_TOKENS]);
  return {
    companions: overlaid(companions, own),
    adapterFiles: new Map(Object.entries(own).map(([name, path]) => [name, readFileSync(path)])),
  };
}

/** The keys under which Transformers records where it loaded a model or a tokenizer from, often a local path. */
const ORIGIN = /^(_?name_or_path|cache_dir|[a-z_]+_file)$/;

/**
 * The text of a config with `change` applied and without its origins. Every number is written as it was, because
 * JavaScript would turn 0.0 into 0, which Transformers refuses where it expects a float. So `change` sees each number as
 * a string, which it must pass on.
 */
export function editedConfig(text: string, change = (config: JsonObject): JsonObject => config): string {
  const mark = randomUUID();
  const quoted = text.replace(/"(?:[^"\\]|\\.)*"|(-?\d[\d.eE+-]*)/g, (token, number) =>
    number ? `"${mark}${number}"` : token,
  );
  const isOrigin = (key: string, value: unknown): boolean =>
    ORIGIN.test(key) && typeof value === "string" && !value.startsWith(mark);
  const edited = JSON.stringify(
    change(JSON.parse(quoted)),
    (key, value) => (isOrigin(key, value) ? undefined : value),
    2,
  );
  return `${edited.replace(new RegExp(`"${mark}(.*?)"`, "g"), "$1")}\n`;
}

export function writeCompanions(folder: string, companions: Companions): void {
  for (const [name, path] of Object.entries(companions)) {
    const content = name.endsWith("_config.json") ? editedConfig(readText(path)) : readFileSync(path);
    writeFileSync(join(folder, name), content, { flush: true });
  }
}
