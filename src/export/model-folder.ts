/** A Hugging Face model folder that prompts as the run did. */
import { existsSync } from "node:fs";
import { join } from "node:path";
import { type Chat, openChat } from "../chat/chat.js";
import type { ModelFiles } from "../hub/model.js";
import { jsonObject, readJson, writeJson, writeText } from "../util/files.js";
import { bakedTemplate } from "./baked-template.js";
import type { Usage } from "./usage.js";

/** The model's own way of talking. Stored runs of the first version read some tokenizers otherwise. */
export function chatOf(files: ModelFiles, { run }: Usage): Chat {
  return openChat(files, [], { behaviourVersion: run?.settings.behaviourVersion === 1 ? 1 : 2 });
}

/** Puts the baked template in each place where some version of Transformers looks for one. */
export function bakeFolder(folder: string, files: ModelFiles, usage: Usage): void {
  if (usage.systemPrompt === undefined && Object.keys(usage.kwargs).length === 0) return;
  const { text, changed } = bakedTemplate(files, chatOf(files, usage), usage);
  if (!changed) return;
  writeText(join(folder, "chat_template.jinja"), text);
  for (const path of ["tokenizer_config.json", "chat_template.json"].map((name) => join(folder, name))) {
    const config = existsSync(path) ? readJson(path, jsonObject) : {};
    if (config.chat_template) writeJson(path, { ...config, chat_template: text });
  }
}
