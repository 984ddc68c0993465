import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { expect, it } from "vitest";
import { exportModel } from "../../src/index.js";
import { openChat } from "../../src/model/chat/chat.js";
import { openModel } from "../../src/model/hub/model.js";
import { silent } from "../../src/util/events.js";
import { baseModel, chatOf } from "../support/chats.js";
import { fixture, json, scratch } from "../support/files.js";

const PYTHON = process.env.GRPO_MA_PYTHON;
const PROMPT = `import json, sys
from transformers import PreTrainedTokenizerFast
tokenizer = PreTrainedTokenizerFast.from_pretrained(sys.argv[1])
print(json.dumps(tokenizer.apply_chat_template(json.loads(sys.argv[2]), add_generation_prompt=True)["input_ids"]))`;

it.skipIf(!PYTHON)("Transformers adds an export's system prompt", async () => {
  const [model, systemPrompt] = [fixture("llama", "model"), 'Say {"a": {"b": 1}}.\r\nNo {% tags %} or \\n. Café 😀'];
  const messages = [{ role: "user", content: "hello" }];
  const { out } = await exportModel({ model, systemPrompt, out: scratch("merged") });
  const theirs = JSON.parse(execFileSync(PYTHON, ["-c", PROMPT, out, JSON.stringify(messages)], { encoding: "utf8" }));
  const chat = openChat(await openModel(model, undefined, silent), []);
  expect(theirs).toEqual(chat.prompt([{ role: "system", content: systemPrompt }, ...messages]));
});

it("an export of a base model stops at its template's end of turn", async () => {
  const [model, stem] = [baseModel(), scratch("base")];
  await exportModel({ model, format: "gguf", out: `${stem}.gguf` });
  expect(readFileSync(`${stem}.Modelfile`, "utf8")).toContain(
    'PARAMETER stop "<|im_end|>"\nPARAMETER stop "<|endoftext|>"',
  );
  const { out } = await exportModel({ model, out: scratch("merged") });
  const { tokenizer } = await chatOf(model);
  expect(json(`${out}/generation_config.json`).eos_token_id).toContain(tokenizer.idOf("<|im_end|>"));
});
