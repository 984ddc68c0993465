/** A model that stays in memory between calls. */
import pLimit from "p-limit";
import { given, parseSettings, refuseIfAny, schemaOf, suggestion } from "../config/options.js";
import { asDrawing, locateImage, measureImage } from "../images/decode.js";
import type { ImageInput } from "../images/picture.js";
import { isRecord, type WrittenMessage } from "../model/chat/message.js";
import { respond } from "../rollout/respond.js";
import { type Prompt, responseOf } from "../rollout/responses.js";
import { stagesOf } from "../rollout/stages.js";
import { leafPaths, sampledCount, type TreeNode } from "../rollout/tree.js";
import { openAgent } from "../scoring/agents/open-agent.js";
import { fromSdkMessages } from "../scoring/agents/sdk-messages.js";
import { toMessages, withRowImages } from "../scoring/messages.js";
import type { TaskRow } from "../scoring/rewards/call.js";
import type { AnyRow, OptionsOf, Task } from "../scoring/task.js";
import { encodeConversation, promptLimit, promptsOf } from "../setup/encode.js";
import { openModel, PLANNED_TOKENS, readHeldModel } from "../setup/model.js";
import { resolve } from "../setup/resolve.js";
import { openRows } from "../setup/rows.js";
import { defaultSystemPrompt } from "../setup/system-message.js";
import { blameAsync, must, UserError, withCode } from "../util/errors.js";
import { type Hooks, silent, type WatchedHooks, withHooks } from "../util/events.js";
import { sum } from "../util/numbers.js";
import { option, phrase } from "../util/phrase.js";
import { Resources } from "../util/resources.js";

const SETTINGS_OF_A_CALL = ["temperature", "topK", "topP", "seed", "systemPrompt", "maxTurns"] as const;
const OF_A_CALL = [...SETTINGS_OF_A_CALL, "maxTokens", "tools"];

export type LoadModelOptions<Row = AnyRow> = Omit<OptionsOf<"loadModel", Row>, "tools"> & {
  /** Tools by name, in the AI SDK's shape, or the files that --tools takes. */
  tools?: Task["tools"] | string[];
};

/** What one call may change. */
export interface ResponseOptions extends Pick<LoadModelOptions, (typeof SETTINGS_OF_A_CALL)[number]> {
  /** The most tokens that are sampled for a response, over its thought and all its turns. */
  maxTokens?: number;
  /** Tools by name, in the AI SDK's shape. They take the place of the task's. */
  tools?: Task["tools"];
}

/** The user's message, or a whole conversation. */
export type ModelInput = string | readonly (WrittenMessage | { role: string; content?: unknown })[];

export interface Model extends Disposable {
  /** Gives the response to each input of a batch, in order. */
  generate(inputs: readonly ModelInput[], options?: ResponseOptions, hooks?: Hooks): Promise<string[]>;
  generate(input: ModelInput, options?: ResponseOptions, hooks?: Hooks): Promise<string>;
  /** Frees the weights, as `using` does. Calls that are under way reject. */
  dispose(): void;
}

async function conversationOf(
  input: unknown,
  system: string | undefined,
): Promise<Pick<TaskRow, "messages" | "images">> {
  const written = toMessages(fromSdkMessages(input));
  if (system && written[0]?.role !== "system") written.unshift({ role: "system", content: system });
  const { messages, inputs } = withRowImages(written, []);
  const sources = inputs.map((image) => locateImage(image as ImageInput, "."));
  return { messages, images: await Promise.all(sources.map(async (one) => asDrawing(one, await measureImage(one)))) };
}

/** A list of messages is one conversation. A list of anything else is a batch. */
const isBatch = (input: unknown): input is unknown[] =>
  Array.isArray(input) && input.every((item) => typeof item === "string" || Array.isArray(item));

async function open<Row>(options: LoadModelOptions<Row>, hooks: WatchedHooks): Promise<Model> {
  const misplaced = Object.keys(given(options, "generate")).filter((key) => !schemaOf("loadModel", key));
  refuseIfAny(misplaced.map((key) => `loadModel does not take "${key}". Give prompts to the model's generate.`));
  const loadedTools = isRecord(options.tools) ? (options.tools as Task["tools"]) : undefined;
  const spec = await resolve(
    "loadModel",
    loadedTools ? given({ ...options, tools: undefined }) : options,
    hooks.onProgress,
  );
  const named = must(spec.tasks.named);
  const settings = { ...spec.settings, systemPrompt: defaultSystemPrompt(spec) };
  using resources = new Resources();
  const rows = resources.use(await openRows(spec, hooks.onProgress));
  using text = await readHeldModel(spec, rows.tasks, hooks.onProgress);
  const planned = { ...promptsOf([], named), longest: Math.min(PLANNED_TOKENS, promptLimit(text)) };
  const model = resources.use(await openModel(spec, text, planned, hooks));
  const held = resources.moveTo({});

  const [inTurn, ending] = [pLimit(1), new AbortController()];
  let answered = 0;

  async function answer(inputs: unknown[], changes: ResponseOptions, { onProgress, signal }: Hooks): Promise<string[]> {
    signal?.throwIfAborted();
    const unknown = Object.keys(given(changes)).filter((key) => !OF_A_CALL.includes(key));
    refuseIfAny(
      unknown.map(
        (key) =>
          `A call takes ${OF_A_CALL.join(", ")}, and not "${key}".${suggestion(key, OF_A_CALL) || " Give that to loadModel."}`,
      ),
    );
    const { maxTokens, tools = loadedTools, ...others } = changes;
    if (maxTokens !== undefined && !(Number.isInteger(maxTokens) && maxTokens > 0))
      refuseIfAny([phrase`${option("maxTokens")} cannot be ${maxTokens}. Give a whole number from 1 up.`]);
    const asked = parseSettings("loadModel", { ...settings, ...given(others) });
    const ofTools = { ...named, origin: "object" as const, task: { tools } };
    using agent =
      tools &&
      (await withCode("BAD_OPTION", () =>
        openAgent(ofTools, { toolTimeout: asked.toolTimeout }, () => rows.scorer.python, onProgress ?? silent),
      ));
    const task = tools ? { ...named, agent } : named;
    const limits = {
      stages: stagesOf(task, { ...asked, maxAnswerTokens: maxTokens ?? asked.maxAnswerTokens }),
      onToken: maxTokens ? (path: readonly TreeNode[]) => sum(path.map(sampledCount)) >= maxTokens : undefined,
    };
    // Draws are keyed by a prompt's number, so counting on from earlier calls makes a repeated prompt a new sample.
    const first = changes.seed === undefined ? answered : 0;
    const list: Prompt[] = [];
    await withCode("BAD_DATA", async () => {
      for (const [i, input] of inputs.entries()) {
        const place = inputs.length > 1 ? `Input ${i}` : "The input";
        const conversation = await blameAsync(place, () => conversationOf(input, asked.systemPrompt));
        list.push({ ...encodeConversation({ index: first + i, place, task, ...conversation }, text), ...limits });
      }
    });
    answered += list.length;
    const responder = { ...model.responder(asked, { onProgress, signal }), seed: asked.seed };
    const groups = await respond(responder, promptsOf(list, task), 1, "generate", (trees) =>
      trees.map(({ prompt, tree }) => responseOf(prompt, must(leafPaths(tree)[0]), text.chat).sample.completion),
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
    if (inTurn.activeCount + inTurn.pendingCount === 0) held[Symbol.dispose]();
    else void inTurn(() => held[Symbol.dispose]());
  }

  return { generate: generate as Model["generate"], dispose, [Symbol.dispose]: dispose };
}

/** Loads a model, a checkpoint or a run, to generate from as often as needed. */
export async function loadModel<Row = AnyRow>(options: LoadModelOptions<Row>, hooks: Hooks = {}): Promise<Model> {
  let model: Model | undefined;
  try {
    return await withHooks(hooks, async (watched) => (model = await open(options, watched)));
  } catch (error) {
    // A hook may still fail after the model has been loaded.
    model?.dispose();
    throw error;
  }
}
