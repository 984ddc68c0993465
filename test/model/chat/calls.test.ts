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
  ["granite", `Hm.<|tool_call|>[{"name": "sky", "arguments": ${text}}]`],
  ["seed", `Hm.\n<seed:tool_call>\n<function=sky>\n${xml}\n</function>\n</seed:tool_call>`],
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

const xmlArguments = (parameters, texts) => {
  const body = Object.entries(texts).map(([key, text]) => `<parameter=${key}>\n${text}\n</parameter>`);
  const written = `<tool_call><function=f>${body.join("")}</function></tool_call>`;
  return CALL_FORMATS.xml(written, [{ type: "function", function: { name: "f", parameters } }]).calls[0].arguments;
};

it.each([
  [{ $ref: "#/$defs/Size" }, "2", "2"],
  [{ allOf: [{ $ref: "#/$defs/Size" }] }, "2", "2"],
  [{ anyOf: [{ $ref: "#/$defs/Size" }, { type: "null" }] }, "None", null],
  [{ anyOf: [{ $ref: "#/$defs/Size" }, { type: "integer" }] }, "3", 3],
  [{ anyOf: [{ type: "string" }, { $ref: "#/$defs/Tree" }] }, '{"left": null}', { left: null }],
  [{ $ref: "#/$defs/Loop" }, "2", "2"],
  [{ const: "true" }, "true", "true"],
  [{ enum: ["1", 2] }, "2", 2],
  [{ type: "string", nullable: true }, "None", null],
  [{ type: "string" }, '"quoted"', '"quoted"'],
  [{ type: "string" }, "None", "None"],
  [{ type: "integer" }, "12345678901234567891", 12345678901234567891n],
])("types an XML parameter by %j, where it is %s", (schema, text, wanted) => {
  const $defs = {
    Size: { enum: ["2", "4"] },
    Tree: { type: "object", properties: { left: { $ref: "#/$defs/Tree" } } },
    Loop: { anyOf: [{ $ref: "#/$defs/Loop" }, { type: "string" }] },
  };
  expect(xmlArguments({ properties: { s: schema }, $defs }, { s: text })).toEqual({ s: wanted });
});

it("types XML parameters by the branch of a union that they choose", () => {
  const branch = (kind, type) => ({ type: "object", properties: { kind: { const: kind }, id: { type } } });
  const union = { oneOf: [branch("zip", "string"), branch("row", "integer")] };
  expect(xmlArguments(union, { kind: "zip", id: "75001" })).toEqual({ kind: "zip", id: "75001" });
  expect(xmlArguments(union, { kind: "row", id: "75001" })).toEqual({ kind: "row", id: 75001 });
});

it("reads an integer of any size exactly, and leaves other numbers and text alone", () => {
  const input = '{"a": [-12345678901234567891], "b": "12345678901234567891", "c": 0.12345678901234567891, "d": 1e21}';
  const wanted = { a: [-12345678901234567891n], b: "12345678901234567891", c: 0.12345678901234568, d: 1e21 };
  for (const given of [input, JSON.stringify(input)]) {
    const [call] = CALL_FORMATS.hermes(`<tool_call>{"name": "f", "arguments": ${given}}</tool_call>`, tools).calls;
    expect(call.arguments).toEqual(wanted);
  }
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
