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
  ["gemma", 'Hm.<|tool_call>call:sky{days:2,wet:true,zip:<|"|>75001<|"|>}<tool_call|>'],
  ["lfm", "Hm.<|tool_call_start|>[sky(zip='75001', days=2, wet=True)]<|tool_call_end|>"],
  ["olmo", 'Hm.<function_calls>sky(zip="75001", days=2, wet=true)</function_calls>'],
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

const lfm = (body) => CALL_FORMATS.lfm(`<|tool_call_start|>${body}<|tool_call_end|>`, tools).calls;

it("reads Python's values, and several calls", () => {
  const written = String.raw`[a(), b.c(n=-1.5e3, id=12345678901234567890, all=[None, (1, 2,), {'k': "", "l": False}],
    text='it's \x41\u00e9\n\\\d')]`;
  const all = [null, [1, 2], { k: "", l: false }];
  expect(lfm(written)).toEqual([
    { name: "a", arguments: {} },
    { name: "b.c", arguments: { n: -1500, id: 12345678901234567890n, all, text: "it's Aé\n\\\\d" } },
  ]);
  expect(CALL_FORMATS.olmo("<function_calls>a(x=1)\nb()</function_calls>", tools).calls).toHaveLength(2);
});

it.each(["[]", "[a(1)]", "[a(x=y)]", "[a(x=1 y=2)]", "[a(x=1+2)]", "[a()] b", `[a(x=${"[".repeat(1e5)})]`])(
  "gives a fault for code that is no call with plain values (%#)",
  (body) => expect(lfm(body)).toMatchObject([{ fault: expect.stringMatching(/^it must have .* at character \d+$/) }]),
);

it("gives back any text that an argument holds in code, tags included", () => {
  const tags = ["<|tool_call>", "<tool_call|>", "<|tool_call_end|>"];
  const pieces = fc.array(fc.constantFrom(...tags, '"', "'", "\\", "\n", "}", ")", ",", "a"));
  const property = (parts) => {
    const [zip, call] = [parts.join(""), { name: "sky", arguments: { zip: [parts.join("")] } }];
    const gemma = `<|tool_call>call:sky{zip:[<|"|>${zip}<|"|>]}<tool_call|>`;
    const python = `<|tool_call_start|>[sky(zip=[${JSON.stringify(zip)}])]<|tool_call_end|>`;
    expect(CALL_FORMATS.gemma(gemma.repeat(2), tools).calls).toEqual([call, call]);
    expect(CALL_FORMATS.lfm(python.repeat(2), tools).calls).toEqual([call, call]);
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
