/** One GGUF file, with a Modelfile and a model card beside it. */
import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, renameSync, rmSync } from "node:fs";
import { basename, dirname } from "node:path";
import type { Settings } from "../../config/schema.js";
import { openChat } from "../../model/chat/chat.js";
import { ChatTemplate } from "../../model/chat/template.js";
import { namedTokensOf } from "../../model/chat/tokenizer.js";
import type { Decoder } from "../../model/decoder.js";
import type { ModelFiles } from "../../model/hub/model.js";
import { longestSequence } from "../../policy/load.js";
import { blame, UserError } from "../../util/errors.js";
import type { Notify } from "../../util/events.js";
import { note, warning } from "../../util/events.js";
import { writeText } from "../../util/files.js";
import { option, phrase } from "../../util/phrase.js";
import { bakedTemplate } from "../baked-template.js";
import { modelCard } from "../model-card.js";
import { modelfile, ollamaCaveats, type Render } from "../modelfile.js";
import type { Usage } from "../usage.js";
import { unsupported } from "./gguf-decoder.js";
import { ggufFamilyOf } from "./gguf-families.js";
import { text, writeGguf } from "./gguf-file.js";
import { ggufTensors } from "./gguf-tensors.js";
import { vocabularyOf } from "./gguf-vocabulary.js";

/**
 * Template variables that are fixed in the exported template. llama-server defines them for every request, so a default
 * would never apply.
 */
const FIXED_VARIABLES = ["enable_thinking"];

/** Refuses what it cannot export before any weight is read, and returns the writer. */
export function planGguf(
  { out, saveDtype }: Settings<"export">,
  files: ModelFiles,
  usage: Usage,
  notify: Notify,
): (model: Decoder) => Promise<void> {
  const stem = out.replace(/\.gguf$/i, "");
  const [modelfilePath, cardPath] = [`${stem}.Modelfile`, `${stem}.README.md`];
  if (out.endsWith("/")) throw new UserError(phrase`For GGUF, ${option("out")} is a file, such as ${out}model.gguf.`);
  const taken = [out, modelfilePath, cardPath].find((path) => existsSync(path));
  if (taken)
    throw new UserError(
      phrase`${taken} already exists. Choose another ${option("out")}, such as a new name that ends in .gguf.`,
    );
  const family = ggufFamilyOf(files, longestSequence(usage.run?.settings ?? {}));
  const tower = files.architecture.vision?.modules.linears;
  const refuseTower = (): never => unsupported("a vision tower, and this model's tower has been trained");
  if (usage.run?.settings.trainVisionTower) refuseTower();
  if (tower)
    notify(note("The GGUF file is the language model alone. llama.cpp keeps a vision tower in a separate file."));
  const chat = openChat(files, []);
  const { tokenizer, stopIds } = chat;
  const template = bakedTemplate(files, chat, usage, FIXED_VARIABLES).text;
  const jinja = new ChatTemplate(
    template,
    { tools: null, documents: null, ...namedTokensOf(files) },
    new Date(),
    files.repository.id,
  );

  const whole: Render = (messages) =>
    jinja.render(
      messages.map(({ role, content }) => ({
        role,
        content: files.architecture.vision ? [{ type: "text", text: content }] : content,
      })),
    );

  // llama.cpp and Ollama add the BOS themselves, so they may do so only where the template has it.
  const [opener] = tokenizer.opening();
  const sample = whole([{ role: "user", content: "Hello" }]);
  const bos = tokenizer.encode(sample)[0] === opener ? opener : undefined;
  const render: Render = (messages) => whole(messages).slice(bos === undefined ? 0 : tokenizer.decode([bos]).length);
  const metadata = {
    "general.architecture": text(family.name),
    ...Object.fromEntries(Object.entries(family.keys).map(([key, value]) => [`${family.name}.${key}`, value])),
    ...vocabularyOf(files, chat, bos, basename(stem)),
    "tokenizer.chat_template": text(template),
    "grpo_ma.system_prompt": usage.systemPrompt === undefined ? undefined : text(usage.systemPrompt),
  };
  const names = { model: basename(out), modelfile: basename(modelfilePath) };
  for (const caveat of ollamaCaveats(usage)) notify(warning(caveat));
  const stops = stopIds.map((id) => tokenizer.decode([id]));

  return async (model) => {
    if (Object.keys(model.adapter?.layers ?? {}).some((module) => tower?.has(module))) refuseTower();
    const partial = `${out}.${randomUUID()}.partial`;
    blame(`Cannot create ${out}`, () => mkdirSync(dirname(out), { recursive: true }));
    try {
      await writeGguf(partial, metadata, ggufTensors(family, model), saveDtype);
      writeText(modelfilePath, modelfile(names.model, render, stops, usage));
      writeText(cardPath, modelCard(basename(stem), files, usage, saveDtype, names));
      renameSync(partial, out);
    } finally {
      rmSync(partial, { force: true });
    }
  };
}
