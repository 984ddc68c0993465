/** The small files beside a model's weights: its tokenizer, chat template, image processor and generation config. */
import { hash, randomUUID } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { engineCache } from "../../engine/runtime/tools.js";
import { type JsonObject, jsonObject, readJson, readText, writeText } from "../../util/files.js";
import type { Repository } from "./repository.js";

const TEXT_FILES = [
  "tokenizer.json",
  "tokenizer_config.json",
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

function templateInConfig({ "tokenizer_config.json": path }: Companions): unknown {
  return path && readJson(path, jsonObject).chat_template;
}

/**
 * The adapter's files in place of the base model's. Transformers 4 and 5 keep one setting in different files, so a file
 * of the base is also left out where it would override what the adapter says in another.
 */
function overlaid(base: Companions, own: Companions): Companions {
  const kept = { ...base };
  if (own["tokenizer_config.json"]) delete kept["special_tokens_map.json"];
  if (own["preprocessor_config.json"]) delete kept["processor_config.json"];
  if (own["chat_template.jinja"] || own["chat_template.json"] || templateInConfig(own)) {
    delete kept["chat_template.jinja"];
    delete kept["chat_template.json"];
  } else if (own["tokenizer_config.json"] && !kept["chat_template.jinja"] && !kept["chat_template.json"]) {
    // The adapter has no template, and replaces the file that holds the base's. That template gets a file of its own.
    const template = templateInConfig(base);
    if (typeof template === "string") {
      const path = join(engineCache(), "templates", `${hash("sha256", template)}.jinja`);
      if (!existsSync(path)) writeText(path, template);
      kept["chat_template.jinja"] = path;
    }
  }
  return { ...kept, ...own };
}

/** `adapterFiles` has the contents of the adapter's own files, since its folder may be gone before they are saved. */
export async function findCompanions(
  base: Repository,
  adapter: Repository | undefined,
  hasVision: boolean,
): Promise<{ companions: Companions; adapterFiles: Map<string, Buffer> }> {
  const names = [...TEXT_FILES, ...(hasVision ? VISION_FILES : [])];
  const own = adapter && adapter.id !== base.id ? await findAll(adapter, [...names, ADDED_TOKENS]) : {};
  return {
    companions: overlaid(await findAll(base, names), own),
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
