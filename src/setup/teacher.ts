/** The model that `--teacher` names. It scores the policy's own tokens, so it must read them as the policy does. */
import { isDeepStrictEqual } from "node:util";
import type { ResponseSettings } from "../config/schema.js";
import { Tokenizer, tokenizerConfig, tokenizerFileOf } from "../model/chat/tokenizer.js";
import type { ModelFiles } from "../model/hub/model.js";
import { longestSequence, openSource } from "../policy/load.js";
import { type ModelOutline, outlineOf } from "../policy/memory/outline.js";
import { sourceRun } from "../policy/source.js";
import type { Prompts } from "../rollout/responses.js";
import { UserError } from "../util/errors.js";
import type { Notify } from "../util/events.js";
import { jsonObject, readJson } from "../util/files.js";
import { range } from "../util/numbers.js";
import { option, phrase } from "../util/phrase.js";
import type { ModelText } from "./model.js";

const processorsOf = ({ companions }: ModelFiles): unknown[] =>
  [companions["processor_config.json"], companions["preprocessor_config.json"]].map(
    (path) => path && readJson(path, jsonObject),
  );

/** Says why the teacher cannot score what the policy samples, if it cannot. */
function misfit(
  teacher: ModelFiles,
  { chat, source }: ModelText,
  prompts: Prompts,
  tokens: number,
): string | undefined {
  const [own, theirs] = [source.files.architecture, teacher.architecture];
  const tokenizer = new Tokenizer(tokenizerFileOf(teacher), tokenizerConfig(teacher), []);
  // Models of one family may pad their vocabularies to different sizes, and the policy never samples the padding.
  const other = range(own.vocabSize).find((id) => {
    const token = chat.tokenizer.tokenOf(id);
    return token !== undefined && (id >= theirs.vocabSize || token !== tokenizer.tokenOf(id));
  });
  if (other !== undefined) return `has another tokenizer than the model: they differ at token ${other}`;
  if (tokens > theirs.contextLength && theirs.contextLength < own.contextLength)
    return `reads at most ${theirs.contextLength} tokens, and a prompt with its response may have ${tokens}`;
  // The images are cut and scaled once, for the policy's tower.
  const cutsAlike =
    teacher.config.model_type === source.files.config.model_type &&
    isDeepStrictEqual(processorsOf(teacher), processorsOf(source.files));
  if (prompts.largestView > 0 && !cutsAlike) return "does not take images in the same form as the model";
  return undefined;
}

/** Opens the teacher's small files and checks them. It downloads no weights. */
export async function readTeacher(
  name: string,
  text: ModelText & { settings: ResponseSettings },
  prompts: Prompts,
  notify: Notify,
): Promise<ModelOutline & { name: string }> {
  // A run's adapter belongs on the weights that it was trained on, quantised or not.
  const run = sourceRun({ model: name })?.config;
  const bits = { loadIn4bit: run?.loadIn4bit === true, loadIn8bit: run?.loadIn8bit === true };
  const alone = { revision: undefined, adapter: undefined, useVllm: false, usePeft: true };
  const source = await openSource({ ...text.settings, ...alone, model: name, ...bits }, notify);
  const why = misfit(
    source.files,
    text,
    prompts,
    longestSequence({ ...text.settings, maxPromptTokens: prompts.longest }),
  );
  if (why) {
    throw new UserError(
      phrase`${option("teacher", name)} ${why}. To learn from any model, write its responses with \`grpo-ma generate\`, and
          give them to \`grpo-ma sft\` as ${option("predictions")}.`,
      { code: "BAD_MODEL" },
    );
  }
  return { ...(await outlineOf(source, notify)), name: source.adapter ?? source.files.repository.id };
}
