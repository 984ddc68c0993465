import fc from "fast-check";
import { expect, it } from "vitest";
import { CALL_FORMATS } from "../../../src/model/chat/call-formats.js";
import { chatOf, withTemplate } from "../../support/chats.js";
import { fixture } from "../../support/files.js";

const properties = { zip: { type: "string" }, days: { type: "integer" }, wet: { type: "boolean" } };
const tools = [{ type: "function", function: { name: "sky", parameters: { type: "object", properties } } }];
const input = { zip: "75001", days: 2, wet: true };
const text = JSON.stringify(input);
const xml =
  "<parameter=zip>\n75001\n</parameter>\n<parameter=days>\n2\n</parameter>\n<parameter=wet>\nTrue\n</parameter>";

it.each([
  ["hermes", `Hm.\n<tool_call>\n{"name": "sky", "arguments": ${text}}\n</tool_call>`],
  ["xml", `Hm.\n\n<tool_call>\n<function=sky>\n${xml}\n</function>\n</tool_call>`],
  ["mistralList", `Hm.[TOOL_CALLS] [{"name": "sky", "arguments": ${text}}]`],
  ["mistralNamed", `Hm.[TOOL_CALLS]sky[ARGS]${text}`],
  ["phi", `Hm.<|tool_call|>[{"name": "sky", "arguments": ${text}}]<|/tool_call|>`],
  ["llama", `<|python_tag|>{"name": "sky", "parameters": ${text}}`],
])("reads a call in %s's form, and a fault or none in any part of it", (format, written) => {
  const read = (part) => CALL_FORMATS[format](part, tools);
  expect(read(written)).toEqual({
    content: format === "llama" ? "" : "Hm.",
    calls: [{ name: "sky", arguments: input }],
  });
  expect(read('{"name": "Ann"}').calls).toEqual([]);
  for (let end = 0; end < written.length; end++) {
    for (const call of read(written.slice(0, end)).calls) expect(call.fault, written.slice(0, end)).toBeDefined();
  }
});

it("gives back any text that an argument holds, tags included", () => {
  const pieces = fc.array(fc.constantFrom("<tool_call>", "</tool_call>", '"', "\\", "\n", "}", "a"));
  const property = (parts) => {
    const call = { name: "sky", arguments: { zip: parts.join("") } };
    expect(CALL_FORMATS.hermes(`<tool_call>${JSON.stringify(call)}</tool_call>`.repeat(2), tools).calls).toEqual([
      call,
      call,
    ]);
  };
  fc.assert(fc.property(pieces, property), { seed: 1 });
});

it("refuses a template whose calls it could not read", async () => {
  const template =
    "{{ tools | tojson }}{% for m in messages %}{% for c in m.tool_calls %}do({{ c.function.arguments.text }}){% endfor %}{% endfor %}";
  const chat = await chatOf(withTemplate(template));
  expect(() => chat.dialogue(tools)).toThrow(/unknown form: do\(/);
});

it("puts the token that the template ends a turn with first among the stops", async () => {
  const { stopIds, tokenizer } = await chatOf(fixture("gemma3_text", "model"));
  expect(stopIds).toEqual(["<end_of_turn>", "<eos>"].map((token) => tokenizer.idOf(token)));
});
