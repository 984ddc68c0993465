/** A model that stays in memory between calls. */
import pLimit from "p-limit";
import { warnOfIgnored } from "../config/ignored.js";
import { given, refuseIfAny, resolveSettings, suggestion } from "../config/resolve.js";
import { Owner } from "../engine/tensor/scope.js";
import { asDrawing, locateImage, measureImage } from "../images/decode.js";
import type { ImageInput } from "../images/picture.js";
import type { Message, WrittenMessage } from "../model/chat/message.js";
import { respond } from "../rollout/respond.js";
import { type Prompt, responseOf } from "../rollout/responses.js";
import { leafPaths } from "../rollout/tree.js";
import { type LoadedTask, OBJECT_TASK } from "../scoring/loaded-task.js";
import { toMessages, withRowImages } from "../scoring/messages.js";
import type { TaskRow } from "../scoring/rewards/call.js";
import type { AnyRow } from "../scoring/task.js";
import { encodePrompt, overLimit, type PromptContext, type Prompts, promptLimit } from "../setup/encode.js";
import { loadForSampling, settingsWithDefaults } from "../setup/job.js";
import { Workspace } from "../setup/workspace.js";
import { blameAsync, must, UserError, withCode } from "../util/errors.js";
import { type Hooks, silent, withHooks } from "../util/events.js";
import { largest } from "../util/numbers.js";
import { type GenerateOptions, systemPromptOf } from "./generate.js";

const OF_ROWS = ["prompt", "image", "data", "columns", "where", "badRows", "evalRows", "samples"] as const;
const OF_A_CALL = ["temperature", "topK", "topP", "seed", "systemPrompt"] as const;

export type LoadModelOptions<Row = AnyRow> = Omit<GenerateOptions<Row>, (typeof OF_ROWS)[number]>;
/** What one call may change. */
export type ResponseOptions = Pick<GenerateOptions, (typeof OF_A_CALL)[number]>;
/** The user's message, or a whole conversation. */
export type ModelInput = string | readonly (Message | WrittenMessage)[];

export interface Model extends Disposable {
  /** Gives the response to each input of a batch, in order. */
  generate(inputs: readonly ModelInput[], options?: ResponseOptions, hooks?: Hooks): Promise<string[]>;
  generate(input: ModelInput, options?: ResponseOptions, hooks?: Hooks): Promise<string>;
  /** Frees the weights, as `using` does. Calls that are under way reject. */
  dispose(): void;
}

/** The memory plan needs a prompt's length before there is one. Longer prompts go fewer at a time. */
const PLANNED_TOKENS = 512;

function promptsOf(list: readonly Prompt[], task: LoadedTask): Prompts {
  const at = (position: number): Prompt => must(list[position]);
  return {
    count: list.length,
    longest: largest([0, ...list.map(({ tokens }) => tokens.length)]),
    largestView: largest([0, ...list.flatMap(({ views = [] }) => views.map((view) => view.count))]),
    sections: [task.sections],
    at,
    row: at,
  };
}

async function conversationOf(
  input: unknown,
  system: string | undefined,
): Promise<Pick<TaskRow, "messages" | "images">> {
  const written = toMessages(input);
  if (system && written[0]?.role !== "system") written.unshift({ role: "system", content: system });
  const { messages, inputs } = withRowImages(written, []);
  const sources = inputs.map((image) => locateImage(image as ImageInput, "."));
  return { messages, images: await Promise.all(sources.map(async (one) => asDrawing(one, await measureImage(one)))) };
}

/** A list of messages is one conversation. A list of anything else is a batch. */
const isBatch = (input: unknown): input is unknown[] =>
  Array.isArray(input) && input.every((item) => typeof item === "string" || Array.isArray(item));

async function open<Row>(options: LoadModelOptions<Row>, hooks: Hooks, owner: Owner): Promise<Model> {
  const misplaced = OF_ROWS.filter((key) => key in given(options));
  refuseIfAny(misplaced.map((key) => `loadModel does not take "${key}". Give prompts to the model's generate.`));
  const settings = settingsWithDefaults("generate", options);
  warnOfIgnored(options, settings, hooks.onProgress);
  // The task serves only for its tags and its system prompt.
  const fallback = !settings.task || settings.task === OBJECT_TASK ? "chat" : undefined;
  using workspace = await Workspace.open(settings, options.task ?? fallback, hooks.onProgress ?? silent);
  const task = must(workspace.tasks.named);
  const systemPrompt = settings.systemPrompt ?? systemPromptOf(options, task);
  let context: PromptContext;
  const plan = (opened: PromptContext): Prompts => {
    context = opened;
    return { ...promptsOf([], task), longest: Math.min(PLANNED_TOKENS, promptLimit(context)) };
  };
  // The loading and each call have hooks of their own, and take turns.
  const current = { ...hooks };
  const relay: Hooks = {
    onProgress: (event) => current.onProgress?.(event),
    get signal() {
      return current.signal;
    },
  };
  const loaded = await loadForSampling(settings, workspace.tags(), plan, owner, relay);

  const [inTurn, ending] = [pLimit(1), new AbortController()];
  let answered = 0;

  async function answer(inputs: unknown[], changes: ResponseOptions, { onProgress, signal }: Hooks): Promise<string[]> {
    signal?.throwIfAborted();
    const unknown = Object.keys(given(changes)).filter((key) => !OF_A_CALL.some((known) => known === key));
    refuseIfAny(
      unknown.map(
        (key) =>
          `A call takes ${OF_A_CALL.join(", ")}, and not "${key}".${suggestion(key, OF_A_CALL) || " Give that to loadModel."}`,
      ),
    );
    const asked = resolveSettings("generate", { ...settings, systemPrompt, ...given(changes) });
    // Draws are keyed by a prompt's number, so numbering on makes a repeated prompt a new sample.
    const first = changes.seed === undefined ? answered : 0;
    const list: Prompt[] = [];
    await withCode("BAD_DATA", async () => {
      for (const [i, input] of inputs.entries()) {
        const place = inputs.length > 1 ? `Input ${i}` : "The input";
        const conversation = await blameAsync(place, () => conversationOf(input, asked.systemPrompt));
        const prompt = encodePrompt({ index: first + i, data: {}, row: {}, place, task, ...conversation }, context);
        if (prompt.tokens.length > promptLimit(context)) throw overLimit(prompt, promptLimit(context));
        list.push(prompt);
      }
    });
    answered += list.length;
    Object.assign(current, { onProgress, signal });
    const job = loaded.jobFor(asked);
    const groups = await respond({ ...job, prompts: promptsOf(list, task), seed: asked.seed }, 1, "generate", (trees) =>
      trees.map(({ prompt, tree }) => responseOf(prompt, must(leafPaths(tree)[0]), job.vocabulary).sample.completion),
    );
    return groups.flat();
  }

  async function generate(input: unknown, changes: ResponseOptions = {}, own: Hooks = {}): Promise<string | string[]> {
    const signal = AbortSignal.any([ending.signal, ...(own.signal ? [own.signal] : [])]);
    const texts = await withHooks({ onProgress: (event) => own.onProgress?.(event), signal }, (watched) =>
      inTurn(answer, isBatch(input) ? [...input] : [input], changes, watched),
    );
    return isBatch(input) ? texts : must(texts[0]);
  }

  function dispose(): void {
    ending.abort(new UserError("This model has been disposed. Call loadModel again.", { code: "DISPOSED" }));
    // A call that is under way reads the weights until it sees the signal.
    if (inTurn.activeCount + inTurn.pendingCount === 0) owner[Symbol.dispose]();
    else void inTurn(() => owner[Symbol.dispose]());
  }

  return { generate: generate as Model["generate"], dispose, [Symbol.dispose]: dispose };
}

/** Loads a model, a checkpoint or a run, to generate from as often as needed. */
export async function loadModel<Row = AnyRow>(options: LoadModelOptions<Row>, hooks: Hooks = {}): Promise<Model> {
  const owner = new Owner();
  try {
    return await withHooks(hooks, (watched) => open(options, watched, owner));
  } catch (error) {
    owner[Symbol.dispose]();
    throw error;
  }
}
