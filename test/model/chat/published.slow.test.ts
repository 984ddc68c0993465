/** Every chat template that TRL ships, with and without tools, against the text that Transformers renders. */
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { openChat } from "../../../src/model/chat/chat.js";
import { openModel } from "../../../src/model/hub/model.js";
import { templateKwargsOf, toMessages } from "../../../src/scoring/messages.js";
import { silent } from "../../../src/util/events.js";
import { CONVERSATIONS, NOW, publishedFolder, TOOL_CONVERSATIONS, transformersPrompts } from "../../support/chats.js";
import { fixture } from "../../support/files.js";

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

it.skipIf(!python)("renders every published template as Transformers does", { timeout: 200_000 }, async () => {
  const folder = publishedFolder();
  const names = readdirSync(folder).filter((name) => name.endsWith(".jinja"));
  const conversations = { ...CONVERSATIONS, ...TOOL_CONVERSATIONS };
  const cases = names.flatMap((name) =>
    Object.values(conversations).map(([messages, kwargs]) => ({
      model: fixture("qwen3", "model"),
      template: join(folder, name),
      messages: VISION.test(name) ? inParts(messages) : messages,
      kwargs: { ...TOKENS, ...kwargs, tokenize: false },
    })),
  );
  const wanted = transformersPrompts(cases).values();
  const [text, vision] = await Promise.all(
    ["qwen3", "idefics3"].map((family) => openModel(fixture(family, "model"), undefined, silent)),
  );
  const settings = { chatTemplateKwargs: TOKENS, now: NOW };

  let compared = 0;
  for (const name of names) {
    const files = VISION.test(name) ? vision : text;
    const companions = { ...files.companions, "chat_template.jinja": join(folder, name) };
    const chat = openChat({ ...files, companions }, [], settings);
    for (const [title, [messages, kwargs]] of Object.entries(conversations)) {
      const [theirs, label] = [wanted.next().value, `${name}: ${title}`];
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
  expect(compared).toBeGreaterThan(0.8 * cases.length);
});
