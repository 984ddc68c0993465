/** A program that loops over a tool, and then asks for a summary in a new conversation. */
import OpenAI from "openai";

const tools = [{ type: "function", function: { name: "add", parameters: { type: "object" } } }];

export default {
  async rollout({ row, baseURL, apiKey, model }) {
    const client = new OpenAI({ baseURL, apiKey });
    const ask = async (messages) =>
      (await client.chat.completions.create({ model, messages, tools })).choices[0].message;
    const messages = [{ role: "user", content: row.question }];
    const first = await ask(messages);
    const results = first.tool_calls?.map(({ id }) => ({ role: "tool", tool_call_id: id, content: "<b>7</b>" }));
    const second = await ask([...messages, first, ...(results ?? [{ role: "user", content: "Again" }])]);
    return { summary: (await ask([{ role: "user", content: `Sum up: ${second.content}` }])).content ?? "" };
  },
  rewards: { accuracy: ({ result }) => result.summary.length % 3 },
};
