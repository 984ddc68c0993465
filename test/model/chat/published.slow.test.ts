/** Every chat template that TRL ships, with and without tools, against the text that Transformers renders. */
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { openChat } from "../../../src/model/chat/chat.js";
import { openModel } from "../../../src/model/hub/model.js";
import { templateKwargsOf, toMessages } from "../../../src/scoring/messages.js";
import { silent } from "../../../src/util/events.js";
import { CONVERSATIONS, publishedFolder, TOOL_CONVERSATIONS } from "../../support/chats.js";
import { file, fixture } from "../../support/files.js";

const python = process.env.GRPO_MA_PYTHON;
const TOKENS = { bos_token: "<bos>", eos_token: "<eos>", pad_token: "<pad>" };

/** The same messages with each call's arguments as JSON text. */
const wireForm = (messages) =>
  JSON.parse(JSON.stringify(messages, (key, value) => (key === "arguments" ? JSON.stringify(value) : value)));

/** These templates read only lists of parts, which a vision model is given. */
const VISION = /^(idefics|smolvlm|llava)/;
const inParts = (messages) =>
  messages.map((message) => ({
    ...message,
    content: message.content === null ? null : [{ type: "text", text: message.content }],
  }));

function transformersTexts(folder: string, names: string[], conversations): (string | null)[][] {
  const given = names.map((name) => ({
    template: readFileSync(join(folder, name), "utf8"),
    cases: conversations.map(([messages, kwargs]) => [
      VISION.test(name) ? inParts(messages) : messages,
      { ...TOKENS, ...kwargs },
    ]),
  }));
  const words = [
    join(import.meta.dirname, "template_peer.py"),
    fixture("qwen3/model/tokenizer.json"),
    file("cases.json", JSON.stringify(given)),
  ];
  return JSON.parse(execFileSync(python, words, { encoding: "utf8", maxBuffer: 1e9 }));
}

it.skipIf(!python)("renders every published template as Transformers does", { timeout: 200_000 }, async () => {
  const folder = publishedFolder();
  const names = readdirSync(folder).filter((name) => name.endsWith(".jinja"));
  const conversations = { ...CONVERSATIONS, ...TOOL_CONVERSATIONS };
  const wanted = transformersTexts(folder, names, Object.values(conversations));
  const [text, vision] = await Promise.all(
    ["qwen3", "idefics3"].map((family) => openModel(fixture(family, "model"), undefined, silent)),
  );
  const settings = { chatTemplateKwargs: TOKENS, now: new Date(2025, 2, 4, 5, 6) };

  let compared = 0;
  for (const [t, name] of names.entries()) {
    const files = VISION.test(name) ? vision : text;
    const companions = { ...files.companions, "chat_template.jinja": join(folder, name) };
    const chat = openChat({ ...files, companions }, [], settings);
    for (const [c, [title, [messages, kwargs]]] of Object.entries(conversations).entries()) {
      const [theirs, label] = [wanted[t][c], `${name}: ${title}`];
      if (theirs === null) continue;
      const dialogue = chat.dialogue([], templateKwargsOf({ chat_template_kwargs: kwargs }, true));
      const ours = chat.promptText(toMessages(messages), dialogue);
      expect.soft(chat.promptText(toMessages(wireForm(messages)), dialogue), label).toBe(ours);
      // Where a template would drop the tools or the calls, they are put in as text.
      const hasCalls = messages.some((message) => message.tool_calls);
      const dropped = (kwargs?.tools ? ["Today", ...(hasCalls ? ["Köln"] : [])] : []).filter(
        (word) => !theirs.includes(word),
      );
      for (const word of dropped) expect.soft(ours, label).toContain(word);
      if (dropped.length > 0) continue;
      expect.soft(ours, label).toBe(theirs);
      compared++;
    }
  }
  expect(compared).toBeGreaterThan(0.7 * names.length * Object.keys(conversations).length);
});
