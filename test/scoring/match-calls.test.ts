import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import bfcl from "../../examples/bfcl.js";
import { matchCalls, score } from "../../src/index.js";
import { CALL_FORMATS } from "../../src/model/chat/call-formats.js";
import { readRowCalls } from "../../src/model/chat/row-calls.js";
import { responseOf } from "../../src/rollout/responses.js";
import { call, toolModel } from "../support/episodes.js";
import { fixture, lines, scratch } from "../support/files.js";
import { trainingOf } from "../support/stages.js";

const tool = (name, properties = {}) => ({ name, parameters: { type: "object", properties } });

describe("matchCalls", () => {
  it("gives the verdicts of BFCL's checker, and takes for wrong what makes that throw", () => {
    const cases = lines(process.env.GRPO_MA_BFCL_VERDICTS ?? fixture("bfcl-verdicts.jsonl")).flatMap(
      ({ tools, truth, verdicts }) =>
        Object.entries(verdicts).map(([written, verdict]) => {
          const { calls } = readRowCalls(`<tool_call>${written}</tool_call>`, tools);
          return { written, truth, peer: verdict === true, ours: matchCalls(calls, tools, truth) };
        }),
    );
    expect(cases.filter(({ peer, ours }) => peer !== ours)).toEqual([]);
    for (const verdict of [true, false])
      expect(cases.filter(({ peer }) => peer === verdict).length).toBeGreaterThan(40);
  });

  it("takes JSON Schema's types, and a ground truth that is parsed", () => {
    const tools = [tool("f", { x: { type: "array", items: { type: "number" } }, y: { type: ["string", "null"] } })];
    const isRight = (input) =>
      matchCalls([{ name: "f", arguments: input }], tools, [{ f: { x: [[1.5, 2]], y: [null] } }]);
    expect(isRight('{"x": [1.5, 2], "y": null}')).toBe(true);
    expect(isRight('{"x": [1.5, 2.0], "y": null}')).toBe(true);
    expect(isRight('{"x": [1.5, 3], "y": null}')).toBe(false);
  });

  it.each([
    ["[{", /The ground truth/],
    [[{ f: { x: 1 } }], /a list of the values that are right/],
    [[{ g: {} }], /calls "g", which is not among the tools/],
  ])("refuses the ground truth %j", (truth, message) => {
    expect(() => matchCalls([], [tool("f")], truth)).toThrow(message);
  });
});

describe("the calls of a row's tools", () => {
  const tools = [tool("f", { a: { type: "integer" }, b: { type: "array" }, c: { type: "string" } })];

  it.each([
    ["hermes", '<tool_call>{"name": "f", "arguments": {"a": 5, "b": [5.0, 1e2], "c": "1.0"}}</tool_call>'],
    ["lfm", '<|tool_call_start|>[f(a=5, b=[5.0, 1e2], c="1.0")]<|tool_call_end|>'],
    ["gemma", '<|tool_call>call:f{a:5,b:[5.0,1e2],c:<|"|>1.0<|"|>}<tool_call|>'],
    [
      "xml",
      "<tool_call><function=f><parameter=a>5</parameter><parameter=b>[5.0, 1e2]</parameter><parameter=c>1.0</parameter></function></tool_call>",
    ],
  ])("keep their floats in the form %s", (format, text) => {
    const calls = [{ name: "f", arguments: '{"a": 5, "b": [5.0, 100.0], "c": "1.0"}' }];
    for (const reader of [CALL_FORMATS[format], undefined])
      expect(readRowCalls(`Yes. ${text}`, tools, reader)).toEqual({ content: "Yes.", calls });
  });

  it.each([`<think>${call("f", {})}</think>No.`, `<think>${call("f", {})}`, `${call("f", {})}<tool_call>{"na`])(
    "are none in %j",
    (content) => expect(readRowCalls(content, tools)).toEqual({ content, calls: [] }),
  );

  it("reach rewards in the model's own form, or in any form if there is no model", async () => {
    const [data, bare] = [[{ prompt: "a", tools }], '{"name": "f", "arguments": {}}'];
    const task = { prompt: () => "a", sections: [], rewards: { count: ({ calls }) => calls.length } };
    const { prompts, chat } = await trainingOf("train", { model: toolModel(), task, data });
    const callsIn = (text) => responseOf(prompts.at(0), [{ tokens: chat.tokenizer.encode(text) }], chat).sample.calls;
    expect([call("f", {}), bare].map(callsIn)).toEqual([[{ name: "f", arguments: "{}" }], []]);
    expect((await score({ task, data, predictions: [{ row: 0, completion: bare }] })).metrics.count).toBe(1);
  });
});

it("the BFCL example trains on no function of the test, and its demonstrations are right", async () => {
  const folder = scratch();
  mkdirSync(join(folder, "possible_answer"));
  const categories = { simple_python: ["held"], multiple: ["held", "a"], parallel: ["b"], live_simple: ["c"] };
  for (const [category, names] of Object.entries(categories)) {
    const write = (within, fields) =>
      writeFileSync(
        join(folder, within, `BFCL_v4_${category}.json`),
        names.map((name) => JSON.stringify({ id: `${category}_${name}`, ...fields(name) })).join("\r\n"),
      );
    const properties = { x: { type: "dict" }, y: { type: "integer" } };
    write(".", (name) => ({ question: [[{ role: "user", content: name }]], function: [tool(name, properties)] }));
    write("possible_answer", (name) => ({ ground_truth: [{ [name]: { x: [{ z: [1, 2] }], y: ["", 3] } }] }));
  }
  vi.stubEnv("BFCL_DATA", folder);
  onTestFinished(() => vi.unstubAllEnvs());
  expect(bfcl.generate("train").map(({ id }) => id)).toEqual(["multiple_a", "parallel_b", "live_simple_c"]);
  const [{ tool_calls: taught }] = bfcl.demonstration(bfcl.generate("test")[0]);
  expect(taught).toEqual([{ name: "held", arguments: { x: { z: 1 } } }]);
  const predictions = [{ z: 1 }, { z: 3 }].map((x) => ({ row: 0, completion: call("held", { x }) }));
  expect((await score({ task: bfcl, predictions })).samples.map(({ reward }) => reward)).toEqual([1, 0]);
});
