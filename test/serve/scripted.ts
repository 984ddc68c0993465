/** An endpoint whose model says what a test tells it to, a token at a time. */
import OpenAI from "openai";
import { onTestFinished } from "vitest";
import { TreeBuilder } from "../../src/rollout/branches.js";
import { largestShape } from "../../src/rollout/stages.js";
import { completions } from "../../src/serve/completions.js";
import { listen } from "../../src/serve/http.js";
import { withPrograms } from "../../src/serve/programs.js";
import { encodePrompt } from "../../src/setup/encode.js";
import { readModel } from "../../src/setup/model.js";
import { resolve } from "../../src/setup/resolve.js";
import { yieldToEventLoop } from "../../src/util/event-loop.js";
import { silent } from "../../src/util/events.js";
import { chatOf } from "../support/chats.js";
import { toolModel } from "../support/episodes.js";
import { trainingRows } from "../support/stages.js";

/** `say(prompt, branch)` gives a turn's text or tokens. The turn then ends, unless the text ends in "…". */
export function scriptedSampler(chat, say) {
  const sampler = { prompts: [], running: 0, sample };
  async function grow(branch, prompt, signal) {
    await yieldToEventLoop(signal);
    const said = say(prompt, branch);
    const tokens = Array.isArray(said) ? said : chat.tokenizer.encode(said);
    const at = [...branch.above, branch.node].flatMap(({ logprobs }) => logprobs.filter(Boolean)).length;
    const token = tokens[at] ?? (said.at(-1) === "…" ? chat.tokenizer.idOf("a") : chat.stopIds[0]);
    const { branches } = branch.builder.append(branch, { token, logprob: -1, entropy: 0 });
    await Promise.all(branches.map((next) => grow(next, prompt, signal)));
  }
  function sample(prompts, _, { signal }) {
    sampler.running++;
    const trees = prompts.map(async (prompt) => {
      const { tree, branches, input } = new TreeBuilder(prompt.stages, chat).start(prompt);
      const text = chat.tokenizer.decode(input);
      sampler.prompts.push({ text, tokens: input });
      await Promise.all(branches.map((branch) => grow(branch, text, signal)));
      return { prompt, tree };
    });
    return Promise.all(trees).finally(() => sampler.running--);
  }
  return sampler;
}

export const clientOf = ({ baseURL }, apiKey = "none") => new OpenAI({ baseURL, apiKey, maxRetries: 0 });

export async function scriptedServer(say, { model = toolModel(), queue = undefined, ...context } = {}) {
  const spec = await resolve("loadModel", { model }, silent);
  const text = await readModel(spec, [spec.tasks.named], silent);
  const sampler = scriptedSampler(text.chat, say);
  const answer = completions({
    ...text,
    encode: (row) => encodePrompt(row, text),
    task: spec.tasks.named,
    promptLimit: 3000,
    sampler,
    ...context,
  });
  const listening = { address: "127.0.0.1", port: 0, model: "m", answererFor: () => answer, queue, notify: silent };
  const { baseURL, close } = await listen(listening);
  onTestFinished(close);
  return { baseURL, sampler, chat: text.chat, client: clientOf({ baseURL }) };
}

/** Grows the tree of a task's `rollout`. `say(path, turn, prompt)` gives the turn of the node at `path`. */
export async function scriptedProgram(task, say, { notify = silent, ...options } = {}) {
  const given = { model: toolModel(), think: false, thoughts: 1, answers: 1, maxAnswerTokens: 400, ...options };
  using opened = await trainingRows({ ...given, task: { rewards: {}, ...task }, data: [{}] });
  const { settings } = opened;
  const chat = await chatOf(given.model, settings);
  const context = { chat, architecture: { contextLength: 1e6 }, settings, notify };
  const sampler = scriptedSampler(chat, (prompt, { key }) => {
    // A key holds the path, the question, its repeat, a 0, and the numbers of any splits within the turn.
    const at = key.findIndex((part) => typeof part === "string");
    return say([...key.slice(0, at), ...key.slice(at + 3)], prompt.split("<|im_start|>assistant").length - 2, prompt);
  });
  const request = { ...encodePrompt(opened.main.dataset.row(0), context), key: [] };
  const [grown] = await withPrograms(sampler).sample([request], largestShape(settings), { notify });
  return { ...grown, settings, chat, sampler };
}
