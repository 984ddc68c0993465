/** An agent as it runs in production, with the AI SDK. It knows nothing of training. */
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, stepCountIs, tool } from "ai";
import { z } from "zod";

export interface Endpoint {
  baseURL: string;
  apiKey?: string;
  model: string;
  signal?: AbortSignal;
}

const calculate = tool({
  description: "Evaluates arithmetic.",
  inputSchema: z.object({ expression: z.string() }),
  execute({ expression }): number {
    // With no letters, the model's text cannot name anything in this process.
    if (!/^[\d\s.+\-*/()]+$/.test(expression)) throw new Error("Use only numbers, + - * / and brackets.");
    return Function(`"use strict"; return ${expression}`)();
  },
});

export async function solve(question: string, { baseURL, apiKey, model, signal }: Endpoint): Promise<string> {
  const { text } = await generateText({
    model: createOpenAICompatible({ name: "local", baseURL, apiKey })(model),
    prompt: question,
    tools: { calculate },
    stopWhen: stepCountIs(2),
    temperature: 0,
    abortSignal: signal,
  });
  return text;
}
