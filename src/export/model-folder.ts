/** A Hugging Face model folder that prompts as the run did. */
import { existsSync } from "node:fs";
import { join } from "node:path";
import { openChat } from "../model/chat/chat.js";
import type { ModelFiles } from "../model/hub/model.js";
import { jsonObject, readJson, writeJson, writeText } from "../util/files.js";
import { bakedTemplate } from "./baked-template.js";
import type { Usage } from "./usage.js";

/** Puts the baked template in each place where some version of Transformers looks for one. */
export function bakeFolder(folder: string, files: ModelFiles, usage: Usage): void {
  if (usage.systemPrompt === undefined && Object.keys(usage.kwargs).length === 0) return;
  const { text, changed } = bakedTemplate(files, openChat(files, []), usage);
  if (!changed) return;
  writeText(join(folder, "chat_template.jinja"), text);
  for (const path of ["tokenizer_config.json", "chat_template.json"].map((name) => join(folder, name))) {
    const config = existsSync(path) ? readJson(path, jsonObject) : {};
    if (config.chat_template) writeJson(path, { ...config, chat_template: text });
  }
}
