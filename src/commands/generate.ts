import { warnOfIgnored } from "../config/ignored.js";
import type { SettingsInput } from "../config/schema.js";
import { Owner } from "../engine/tensor/scope.js";
import { asDrawing, locateImage, measureImage } from "../images/decode.js";
import type { Drawing } from "../images/picture.js";
import { sourceFolder } from "../policy/source.js";
import { respond } from "../rollout/respond.js";
import { responseOf } from "../rollout/responses.js";
import { leafPaths } from "../rollout/tree.js";
import { type LoadedTask, OBJECT_TASK } from "../scoring/loaded-task.js";
import type { AnyRow, Message, TaskInput } from "../scoring/task.js";
import { everyRow } from "../setup/dataset.js";
import {
  encodePrompt,
  encodePrompts,
  overLimit,
  type PromptContext,
  type Prompts,
  promptLimit,
} from "../setup/encode.js";
import { loadForSampling, settingsWithDefaults } from "../setup/job.js";
import { trainedSystemPrompt } from "../setup/system-message.js";
import { Workspace } from "../setup/workspace.js";
import { blameAsync, must, UserError } from "../util/errors.js";
import { type Hooks, silent, withHooks } from "../util/events.js";
import { largest } from "../util/numbers.js";

export type GenerateOptions<Row = AnyRow> = Omit<SettingsInput<"generate">, "task"> & {
  task?: string | TaskInput<Row>;
};

export interface Generation {
  /** The row's number, from 0. */
  row: number;
  completion: string;
  /** If the task has tools or `respond`: the whole episode. */
  messages?: Message[];
}

/** A message typed by hand gets the system prompt that the model's run had, unless another task is named. */
export function systemPromptOf(
  options: { model?: string; adapter?: string; task?: unknown },
  task: LoadedTask,
): string | undefined {
  const run = sourceFolder(options);
  const config = run?.config();
  const keepsTask = config && (options.task === undefined || config.task === task.name);
  return (run && keepsTask ? trainedSystemPrompt(run) : undefined) ?? task.task.system;
}

function oneMessage(
  content: string,
  images: Drawing[],
  task: LoadedTask,
  context: PromptContext,
  system?: string,
): Prompts {
  const systemPrompt = context.settings.systemPrompt ?? system;
  const messages = [...(systemPrompt ? [{ role: "system", content: systemPrompt }] : []), { role: "user", content }];
  const prompt = encodePrompt({ index: 0, data: {}, row: {}, place: "--prompt", task, messages, images }, context);
  if (prompt.tokens.length > promptLimit(context)) throw overLimit(prompt, promptLimit(context));
  const largestView = largest([0, ...(prompt.views ?? []).map((view) => view.count)]);
  return {
    count: 1,
    longest: prompt.tokens.length,
    largestView,
    sections: [task.sections],
    agent: task.agent,
    at: () => prompt,
    row: () => prompt,
  };
}

/** Samples responses to one message, or to each of a task's rows. */
export function generate<Row = AnyRow>(options: GenerateOptions<Row>, hooks: Hooks = {}): Promise<Generation[]> {
  return withHooks(hooks, (watched) => sampleResponses(options, watched));
}

async function sampleResponses<Row>(options: GenerateOptions<Row>, hooks: Hooks): Promise<Generation[]> {
  const settings = settingsWithDefaults("generate", options);
  warnOfIgnored(options, settings, hooks.onProgress);
  const [{ prompt, data, task }, notify] = [settings, hooks.onProgress ?? silent];
  if (prompt && data) throw new UserError("Give --prompt or --data, not both.", { code: "BAD_OPTION" });
  if (!prompt && !data && !task)
    throw new UserError("Give --prompt, or a --task whose rows to answer.", { code: "BAD_OPTION" });
  if (settings.image && !prompt) throw new UserError("--image goes with --prompt.", { code: "BAD_OPTION" });
  const paths = [settings.image ?? []].flat().map((path) => locateImage(path, "."));
  const images = await blameAsync("--image", () =>
    Promise.all(paths.map(async (path) => asDrawing(path, await measureImage(path)))),
  );
  // A single message needs a task only for its tags.
  const fallback = prompt && (!task || task === OBJECT_TASK) ? "chat" : undefined;
  using workspace = await Workspace.open(settings, options.task ?? fallback, notify);
  const dataset = prompt ? undefined : await workspace.read(data, "test", { limit: settings.evalRows });
  const encode = (context: PromptContext): Prompts =>
    dataset
      ? encodePrompts(everyRow(dataset), context)
      : oneMessage(
          must(prompt),
          images,
          must(workspace.tasks.named),
          context,
          systemPromptOf(options, must(workspace.tasks.named)),
        );
  using owner = new Owner();
  const job = (await loadForSampling(settings, workspace.tags(), encode, owner, hooks)).jobFor(settings);
  const groups = await respond(job, settings.samples, "generate", (trees) =>
    trees.map(({ prompt, tree }) => {
      const { completion, messages } = responseOf(prompt, must(leafPaths(tree)[0]), job.vocabulary).sample;
      return { row: prompt.index, completion, ...(prompt.task.agent && { messages }) };
    }),
  );
  return groups.flat();
}
