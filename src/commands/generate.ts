import { refuseIfAny } from "../config/options.js";
import type { Settings } from "../config/schema.js";
import { asDrawing, locateImage, measureImage } from "../images/decode.js";
import type { Drawing } from "../images/picture.js";
import type { FunctionCall } from "../model/chat/row-calls.js";
import { respond } from "../rollout/respond.js";
import { type Prompts, responseOf } from "../rollout/responses.js";
import { leafPaths } from "../rollout/tree.js";
import type { AnyRow, Message, OptionsOf } from "../scoring/task.js";
import { encodeConversation, encodePrompts, type PromptContext, promptsOf } from "../setup/encode.js";
import { openModel, readHeldModel } from "../setup/model.js";
import { resolve, type Spec } from "../setup/resolve.js";
import { openRows } from "../setup/rows.js";
import { defaultSystemPrompt } from "../setup/system-message.js";
import { blameAsync, must } from "../util/errors.js";
import { type Hooks, type WatchedHooks, withHooks } from "../util/events.js";
import { option, phrase, type Wording } from "../util/phrase.js";

export type GenerateOptions<Row = AnyRow> = OptionsOf<"generate", Row>;

export interface Generation {
  /** The row's number, from 0. */
  row: number;
  /** A hash of the row's fields, by which `sft` finds the row again. A message that was typed has none. */
  key?: number;
  completion: string;
  /** Set if the response to a row reached its token limit. */
  truncated?: true;
  /** The response's calls of the row's own tools, if the row has some and the task runs none. */
  calls?: FunctionCall[];
  /** The whole episode, if the task has tools or `respond`. */
  messages?: Message[];
}

/** The prompt of one message that was typed by hand, with its images. */
function oneMessage(spec: Spec<"generate">, content: string, images: Drawing[], context: PromptContext): Prompts {
  const [task, system] = [must(spec.tasks.named), defaultSystemPrompt(spec)];
  const messages = [...(system ? [{ role: "system", content: system }] : []), { role: "user", content }];
  return promptsOf([encodeConversation({ index: 0, place: "The prompt", task, messages, images }, context)], task);
}

function problemsIn({ prompt, data, task, image }: Settings<"generate">): Wording[] {
  if (prompt && data) return [phrase`Give ${option("prompt")} or ${option("data")}, not both.`];
  if (!prompt && !data && !task)
    return [phrase`Give ${option("prompt")}, or a ${option("task")} whose rows to answer.`];
  return image && !prompt ? [phrase`${option("image")} goes with ${option("prompt")}.`] : [];
}

/** Samples responses to one message, or to each of a task's rows. */
export function generate<Row = AnyRow>(options: GenerateOptions<Row>, hooks: Hooks = {}): Promise<Generation[]> {
  return withHooks(hooks, (watched) => sampleResponses(options, watched));
}

async function sampleResponses<Row>(options: GenerateOptions<Row>, hooks: WatchedHooks): Promise<Generation[]> {
  const notify = hooks.onProgress;
  const spec = await resolve("generate", options, notify);
  const { settings } = spec;
  refuseIfAny(problemsIn(settings));
  const paths = [settings.image ?? []].flat().map((path) => locateImage(path, "."));
  const images = await blameAsync(option("image"), () =>
    Promise.all(paths.map(async (path) => asDrawing(path, await measureImage(path)))),
  );
  using rows = await openRows(spec, notify);
  using text = await readHeldModel(spec, rows.tasks, notify);
  const prompts = rows.main ? encodePrompts(rows.main, text) : oneMessage(spec, must(settings.prompt), images, text);
  using model = await openModel(spec, text, prompts, hooks);
  const groups = await respond(model.responder(settings), prompts, settings.samples, "generate", (trees) =>
    trees.map(({ prompt, tree }) => {
      const path = must(leafPaths(tree)[0]);
      const { completion, calls, messages } = responseOf(prompt, path, text.chat).sample;
      return {
        row: prompt.index,
        ...(rows.main && { key: rows.main.dataset.keys.rows[prompt.index] }),
        completion,
        ...(rows.main && path.at(-1)?.finish === "length" && { truncated: true as const }),
        ...(calls && { calls }),
        ...(prompt.task.agent && { messages }),
      };
    }),
  );
  return groups.flat();
}
