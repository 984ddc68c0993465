/** Small models and scripted samplers for episodes. */
import { readFileSync } from "node:fs";
import { z } from "zod";
import { PageTable } from "../../src/model/nn/pages.js";
import { demandOfTree } from "../../src/rollout/demand.js";
import { treeRequest } from "../../src/rollout/sampler.js";
import { Scheduler } from "../../src/rollout/scheduler.js";
import { largestShape } from "../../src/rollout/stages.js";
import { encodePrompt } from "../../src/setup/encode.js";
import { yieldToEventLoop } from "../../src/util/event-loop.js";
import { silent } from "../../src/util/events.js";
import { range, sum } from "../../src/util/numbers.js";
import { chatOf } from "./chats.js";
import { edited, fixture, json } from "./files.js";
import { trainingRows } from "./stages.js";

export const TEMPLATE = readFileSync(fixture("episodes/chat_template.jinja"), "utf8");
export const toolModel = (template = TEMPLATE) => edited(fixture("qwen2/model"), { "chat_template.jinja": template });

export const call = (name, input) => `<tool_call>\n${JSON.stringify({ name, arguments: input })}\n</tool_call>`;
export const add = { inputSchema: z.object({ a: z.number(), b: z.number() }), execute: ({ a, b }) => a + b };

/** A random model that often calls `add` and soon ends its turn, since whole calls and stops take the place of its merges. */
export function eagerModel() {
  const tokenizer = json(fixture("qwen2/model/tokenizer.json"));
  const { vocab } = tokenizer.model;
  const merged = Object.keys(vocab).filter((token) => token.length > 1 && vocab[token] < 300);
  const ids = merged.map((token) => vocab[token]);
  const bytes = (text) => text.replaceAll("\n", "Ċ").replaceAll(" ", "Ġ");
  for (const [i, token] of merged.entries()) {
    vocab[bytes(call(i % 5 === 0 ? "nothing" : "add", { a: i, b: 1 }))] = vocab[token];
    delete vocab[token];
  }
  tokenizer.model.merges = [];
  const high = Object.keys(vocab).filter((token) => token.length === 1 && /[à-ÿÀ-Ý]/.test(token));
  expectEnough(ids, high);
  return edited(fixture("qwen2/model"), {
    "chat_template.jinja": TEMPLATE,
    "tokenizer.json": JSON.stringify(tokenizer),
    "generation_config.json": JSON.stringify({ eos_token_id: high.map((token) => vocab[token]) }),
  });
}

function expectEnough(...lists) {
  if (lists.some((list) => list.length < 30)) throw new Error("The fixture's tokenizer has changed.");
}

/**
 * Grows a tree for each row with the real scheduler and no model. `say(path, turn, row)` gives the text of the turn that the
 * node at `path` is in; a text that ends in "…" is never ended. `read` counts the tokens that passes would compute.
 */
export async function scripted(task, say, { rows = [{}], model = toolModel(), ...options } = {}) {
  const given = { model, think: false, thoughts: 1, answers: 1, maxAnswerTokens: 400, ...options };
  using opened = await trainingRows({ ...given, task: { prompt: () => "Go.", rewards: {}, ...task }, data: rows });
  const [{ settings }, { dataset }] = [opened, opened.main];
  const chat = await chatOf(model, settings);
  const context = { chat, architecture: { contextLength: 1e6 }, settings, notify: silent };
  const prompts = rows.map((_, i) => ({ ...encodePrompt(dataset.row(i), context), key: [i] }));
  const requests = prompts.map((prompt) => treeRequest(prompt, largestShape(settings), settings, chat));
  const total = (part) => sum(requests.map((request) => demandOfTree(request, 16)[part]));
  const table = new PageTable({ pageSize: 16, pages: total("pages"), sequences: total("rows") });
  const scheduler = new Scheduler(requests, chat, table, 1e6);

  function draw({ key: [row, ...path], above, node }) {
    const nodes = [...above, node];
    const sampled = nodes.flatMap(({ tokens, logprobs }) => tokens.filter((_, i) => logprobs[i] !== null));
    const ends = range(sampled.length).filter((i) => chat.stopIds.includes(sampled[i]));
    const text = say(path, ends.length, row);
    const tokens = Array.isArray(text) ? text : chat.tokenizer.encode(text);
    const after = text.at(-1) === "…" ? chat.tokenizer.idOf("a") : chat.stopIds[0];
    return { token: tokens[sampled.length - (ends.at(-1) ?? -1) - 1] ?? after, logprob: -1, entropy: 0 };
  }
  const [trees, order] = [[], []];
  let read = 0;
  for (let ready = scheduler.ready; ready; ready = scheduler.ready) {
    await ready;
    await yieldToEventLoop();
    const batch = scheduler.next();
    read += batch?.slots.length ?? 0;
    for (const { index, tree } of scheduler.advance(batch?.drawing.map((branches) => branches.map(draw)) ?? [])) {
      trees[index] = { prompt: prompts[index], tree };
      order.push(index);
    }
  }
  if (table.free !== total("pages")) throw new Error("Pages were not given back.");
  return { trees, ...trees[0], chat, settings, read, order };
}
