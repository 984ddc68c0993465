/** The sampler's episodes, with scripted turns, against flat Transformers and PEFT and against TRL with its tools. */
import { expect, it } from "vitest";
import { assignAdvantages } from "../../src/objective/advantages.js";
import { rolloutMetrics } from "../../src/objective/diagnostics.js";
import { leafPaths } from "../../src/rollout/tree.js";
import { clientOf, scriptedProgram } from "../serve/scripted.js";
import { chatOf } from "../support/chats.js";
import { expectPeerGradient } from "../support/episode-gradient.js";
import { add, scripted } from "../support/episodes.js";
import { fixture, json } from "../support/files.js";

const CASES = {
  tree: { think: true, thoughts: 2, answers: 2, branchAfter: ["thought", "result"], maxTurns: 3 },
  "trl-grpo": { algorithm: "grpo", thoughts: 4 },
  "trl-dapo": { algorithm: "grpo", thoughts: 4 },
};

/** The same episodes from a program of the user's, which runs the tool and plays the user by itself. */
function asProgram({ respond }, schemas) {
  return async ({ baseURL, apiKey, model }) => {
    const messages = [{ role: "user", content: "Go." }];
    for (;;) {
      const request = { model, messages, tools: schemas };
      const [{ message }] = (await clientOf({ baseURL }, apiKey).chat.completions.create(request)).choices;
      messages.push(message);
      for (const { id, function: call } of message.tool_calls ?? [])
        messages.push({ role: "tool", tool_call_id: id, content: String(add.execute(JSON.parse(call.arguments))) });
      if (message.tool_calls) continue;
      if (!respond() || messages.some(({ content }) => content === respond())) return;
      messages.push({ role: "user", content: respond() });
    }
  };
}

const WAYS = Object.entries(CASES).flatMap(([name, shape]) => ["tools", "rollout"].map((way) => [name, way, shape]));

it.each(WAYS)("%s has its peer's tokens, loss and gradient, with a task's %s", async (name, way, shape) => {
  const { episodes, callFrequency, ...peer } = json(fixture("episodes/expected.json"))[name];
  const model = fixture("qwen2/model");
  const { tokenizer } = await chatOf(model);
  const say = ([k, m = 0, n = 0], turn) =>
    episodes[name === "tree" ? 4 * k + 2 * m + n : k].turns[turn].flatMap((text) => tokenizer.encode(text));
  const task = { respond: () => (name === "tree" ? "Sure?" : null) };
  const tools = [`${fixture("episodes/tools.py")}:add`];
  const options = { ...shape, ...peer.settings };
  const ofTools = await scripted(task, say, { ...options, tools });
  const program = { rollout: asProgram(task, ofTools.prompt.task.agent.schemas), sections: ["think", "answer"] };
  const { tree, prompt, settings } = way === "tools" ? ofTools : await scriptedProgram(program, say, options);
  // A program's tree has the form of any other episode's.
  const formOf = ({ tokens, logprobs, text, finish, children }) => [
    tokens,
    logprobs,
    text,
    finish,
    children?.map(formOf),
  ];
  expect(formOf(tree)).toEqual(formOf(ofTools.tree));
  const paths = leafPaths(tree);
  expect(paths.map((path) => [tree, ...path].flatMap(({ tokens }) => tokens))).toEqual(
    episodes.map(({ tokens }) => tokens),
  );
  for (const [i, path] of paths.entries()) Object.assign(path.at(-1), { reward: episodes[i].reward, rewards: {} });
  assignAdvantages(tree, settings);
  expect(rolloutMetrics([tree], [prompt.task.sections])["tools/call_frequency"]).toBe(callFrequency ?? 1);

  const passTokens = await expectPeerGradient(name, { tree, prompt, settings }, 500);
  expect(passTokens).toBeLessThan(episodes.flatMap(({ tokens }) => tokens).length / 2);
});
