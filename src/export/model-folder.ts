/** An export as a Hugging Face model folder, which prompts as the run did. */
import { existsSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import { applyEdits, modify } from "jsonc-parser";
import type { Settings } from "../config/schema.js";
import { type Chat, openChat } from "../model/chat/chat.js";
import type { Decoder } from "../model/decoder.js";
import { type ModelFiles, writeModel } from "../model/hub/model.js";
import { UserError } from "../util/errors.js";
import { jsonObject, readJson, readText, writeJson, writeText } from "../util/files.js";
import { buildFolder } from "../util/folders.js";
import { option, phrase } from "../util/phrase.js";
import { bakedTemplate } from "./baked-template.js";
import { modelCard } from "./model-card.js";
import type { Usage } from "./usage.js";

/** Puts the baked template in each place where some version of Transformers looks for one. */
function bakeTemplate(folder: string, files: ModelFiles, chat: Chat, usage: Usage): void {
  const { text, changed } = bakedTemplate(files, chat, usage);
  if (!changed) return;
  writeText(join(folder, "chat_template.jinja"), text);
  for (const path of ["tokenizer_config.json", "chat_template.json"].map((name) => join(folder, name))) {
    const config = existsSync(path) ? readJson(path, jsonObject) : {};
    if (config.chat_template) writeJson(path, { ...config, chat_template: text });
  }
}

/** Makes other programs stop where the trainer does. A base model's files may not list its template's end of turn. */
function writeStops(folder: string, { stopIds }: Chat): void {
  const path = join(folder, "generation_config.json");
  const hasOwn = existsSync(path);
  const listed = [readJson(hasOwn ? path : join(folder, "config.json"), jsonObject).eos_token_id].flat();
  if (stopIds.every((id) => listed.includes(id))) return;
  const text = hasOwn ? readText(path) : "{}\n";
  writeText(path, applyEdits(text, modify(text, ["eos_token_id"], stopIds, {})));
}

/** Refuses what it cannot export before any weight is read, and returns the function that writes the folder. */
export function planFolder(
  { out, saveDtype }: Settings<"export">,
  files: ModelFiles,
  usage: Usage,
): (model: Decoder) => Promise<void> {
  if (saveDtype !== "float32" && saveDtype !== "bfloat16") {
    throw new UserError(phrase`${option("saveDtype", saveDtype)} needs ${option("format", "gguf")}. A model folder is in
        float32 or bfloat16.`);
  }
  const chat = openChat(files, []);
  return (model) =>
    buildFolder(out, (folder) => {
      writeModel(folder, files, model, saveDtype);
      bakeTemplate(folder, files, chat, usage);
      writeStops(folder, chat);
      writeText(join(folder, "README.md"), modelCard(basename(resolve(out)), files, usage, saveDtype));
    });
}
