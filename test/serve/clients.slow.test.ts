/** The AI SDK and the OpenAI Agents SDK, as they are published, in a loop of tool calls. */
import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { Agent, tool as agentTool, OpenAIChatCompletionsModel, run, setTracingDisabled } from "@openai/agents";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { expect, it } from "vitest";
import { z } from "zod";
import { z as z3 } from "zod/v3";
import { add, call, scripted } from "../support/episodes.js";
import { scriptedProgram, scriptedServer } from "./scripted.js";

function say(prompt) {
  const result = prompt.match(/<\|im_start\|>tool\n(.*?)<\|im_end\|>/)?.[1];
  return result ? `<think>Done.</think>It is ${result}.` : call("add", { a: 2, b: 40 });
}

it("serves generateText and streamText through both of the AI SDK's providers", async () => {
  const { baseURL, sampler } = await scriptedServer(say);
  const compatible = createOpenAICompatible({ name: "local", baseURL, includeUsage: true })("m");
  for (const model of [compatible, createOpenAI({ baseURL, apiKey: "none" }).chat("m")]) {
    const options = { model, system: "Add.", prompt: "Go.", tools: { add: tool(add) }, stopWhen: stepCountIs(3) };
    const [whole, streamed] = [await generateText(options), streamText(options)];
    expect([whole.text, await streamed.text]).toEqual(["It is 42.", "It is 42."]);
    const { length } = sampler.prompts.at(-1).tokens;
    expect([whole.usage.inputTokens, (await streamed.usage).inputTokens]).toEqual([length, length]);
    if (model === compatible) expect([whole.reasoningText, await streamed.reasoningText]).toEqual(["Done.", "Done."]);
  }
});

it("serves the OpenAI Agents SDK, whole and streamed", async () => {
  setTracingDisabled(true);
  const { client } = await scriptedServer(say);
  const tools = [agentTool({ name: "add", description: "Adds.", parameters: add.inputSchema, execute: add.execute })];
  const agent = new Agent({
    name: "a",
    instructions: "Add.",
    tools,
    model: new OpenAIChatCompletionsModel(client, "m"),
  });
  expect((await run(agent, "Go.")).finalOutput).toBe("It is 42.");
  const streamed = await run(agent, "Go.", { stream: true });
  expect((await streamed.toTextStream({ compatibleWithNodeStreams: true }).toArray()).join("")).toBe("It is 42.");
});

it("gives the model the same tokens from a task's tools as from a program that has them in the AI SDK", async () => {
  const inputSchema = z.object({
    city: z.string().describe("Where."),
    days: z.array(z.object({ n: z.int() })).optional(),
  });
  const tools = {
    weather: tool({ description: "Tells the weather.", inputSchema, execute: ({ city }) => ({ city, heat: [1, 2] }) }),
    old: tool({ inputSchema: z3.object({ n: z3.number() }), execute: ({ n }) => `At ${n}.` }),
    broken: tool({ inputSchema: z.object({}), execute: () => Promise.reject(new Error('No "signal".')) }),
  };
  const turns = [
    call("weather", { city: "Oslo" }) + call("old", { n: 1 }),
    call("weather", { city: 1 }) + call("old", {}),
    call("broken", {}) + call("unknown", {}),
    "Done.",
  ];
  async function rollout({ baseURL, apiKey, model: id }) {
    const model = createOpenAICompatible({ name: "local", baseURL, apiKey })(id);
    await generateText({ model, prompt: "Go.", tools, stopWhen: stepCountIs(4) });
  }
  const [ofTools, ofProgram] = [
    await scripted({ tools, sections: [] }, (_, turn) => turns[turn]),
    await scriptedProgram({ rollout }, (_, turn) => turns[turn]),
  ].map(({ tree, chat }) => [tree, ...tree.children].map(({ tokens }) => [chat.tokenizer.decode(tokens), tokens]));
  expect(ofTools[1][0]).toMatch(/Invalid input for tool weather.*unavailable tool.*Done/s);
  expect(ofProgram).toEqual(ofTools);
});
