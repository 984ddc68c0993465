/** The form of reasoning models: a thought in <think>, then prose. */
import { readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { parseSettings } from "../../src/config/options.js";
import { readRecipe } from "../../src/config/recipe.js";
import { generate, train } from "../../src/index.js";
import { openChat } from "../../src/model/chat/chat.js";
import { openModel } from "../../src/model/hub/model.js";
import { TreeBuilder } from "../../src/rollout/branches.js";
import { responseOf } from "../../src/rollout/responses.js";
import { stagesFor } from "../../src/rollout/stages.js";
import { encodePrompt } from "../../src/setup/encode.js";
import { silent } from "../../src/util/events.js";
import { publishedFolder } from "../support/chats.js";
import { hasSandbox } from "../support/code.js";
import { dataFile, edited, fixture, lines } from "../support/files.js";
import { collector, smallRun } from "../support/runs.js";
import { rowsOf, scoresOf } from "../support/tasks.js";

const FORM = { responseForm: "reasoning" };
const ROW = { question: "What is 2 + 3?", answer: 5 };
const PROGRAM = { question: "Echo.", tests: [{ input: "5", output: "5" }] };
const marks = async (task, row, completions, settings = {}) =>
  (await scoresOf(task, [row], completions, { ...FORM, ...settings })).map(
    ({ rewards }) => `${rewards.format}${rewards.accuracy}`,
  );

it("math reads the last box after the thought", async () => {
  const responses = {
    "<think>\n\\boxed{4}? No.\n</think>\n\nNot \\boxed{6}, but\n\\[\n\\boxed{\\frac{10}{2}}\n\\]": "11",
    "The template opened this.\n</think>\n\n$\\boxed{5}$": "11",
    "<think>a</think>\\boxed{6}": "10",
    "<think>a</think>$\\boxed{6}$ or $\\boxed{5}$": "00",
    "<think>\\boxed{5}</think>It is 5.": "00",
    "<think>\\boxed{5}": "00",
    "<think>a</think>\\boxed{5": "00",
    "<think>a</think></think>\\boxed{5}": "01",
    [`<think>a</think>${"\\boxed{".repeat(100_000)}`]: "00",
  };
  expect(await marks("math", ROW, Object.keys(responses))).toEqual(Object.values(responses));
  expect(await marks("math", ROW, ["So \\boxed{5}."], { think: false })).toEqual(["11"]);
});

it.runIf(hasSandbox)("code reads the last block of Python after the thought", async () => {
  const block = "```python\nx = input()\nprint(x)\n```";
  const responses = {
    [`<think>a</think>Here:\n${block}\nIt prints:\n\`\`\`\nfive 5\n\`\`\``]: "11",
    [`<think>a</think>1. Read it.\n${block.replace(/^/gm, "   ")}`]: "11",
    [`<think>${block}</think>See above.`]: "00",
  };
  expect(await marks("code", PROGRAM, Object.keys(responses))).toEqual(Object.values(responses));
});

it("a user's task gets the box as its answer, or else the prose", async () => {
  const task = {
    prompt: () => "q",
    rewards: { accuracy: ({ thought, answer }) => thought === "a" && answer === "Lima" },
  };
  const scores = await scoresOf(
    task,
    [ROW],
    ["<think>a</think>It is \\boxed{Lima}.", "<think>a</think>\n\nLima"],
    FORM,
  );
  expect(scores.map(({ reward }) => reward)).toEqual([1, 1]);
  await expect(scoresOf("arithmetic", [ROW], [""], FORM)).rejects.toThrow("has tags of its own");
});

it("demonstrations earn full marks", async () => {
  for (const [name, data] of [["math", ROW], ...(hasSandbox ? [["code", { ...PROGRAM, solution: "print(5)" }]] : [])]) {
    const [{ task, row }] = await rowsOf(dataFile([data]), { task: name, ...FORM });
    expect(await marks(name, data, [task.task.demonstration(row)])).toEqual(["11"]);
  }
});

const OPENS_THOUGHT = "{% for m in messages %}{{ m.content }}{% endfor %}<think>\n{{ '' }}";
const modelWith = (template) => edited(fixture("qwen3", "model"), { "chat_template.jinja": template });

it("the recipe trains, and closes each cut thought before its answers", async () => {
  const { thoughts, answers, responseForm, tags, task } = readRecipe("recipes/reasoning.yaml", "train");
  const model = modelWith(OPENS_THOUGHT);
  const { out } = await train(smallRun({ model, thoughts, answers, responseForm, tags, task, maxSteps: 1 }));
  const cut = lines(out, "rollouts.jsonl").flatMap(({ tree }) =>
    tree.children.filter((node) => node.finish === "length"),
  );
  expect(cut.length).toBeGreaterThan(0);
  for (const { text, children } of cut) {
    expect([text.startsWith("<think>"), text.endsWith("</think>")]).toEqual([false, true]);
    expect(children.flatMap(({ logprobs }) => logprobs)).not.toContain(null);
  }
});

it("a template that opens a thought which the task does not close is refused", async () => {
  const limits = { maxThoughtTokens: 2, maxAnswerTokens: 2, device: "cpu" };
  const options = { model: modelWith(OPENS_THOUGHT), task: "math", data: dataFile([ROW]), ...limits };
  await expect(generate(options)).rejects.toThrow('`responseForm: "reasoning"`');
  const hooks = collector();
  await generate({ ...options, ...FORM }, hooks);
  expect(hooks.messages.join()).not.toContain("<think>");
});

describe.runIf(process.env.GRPO_MA_PYTHON)("on the published template of", () => {
  const published = (name) => readFileSync(`${publishedFolder()}/${name}.jinja`, "utf8");

  // `first` is what the model itself writes before its thought.
  it.each([
    ["qwen3", "free", "<think>\n"],
    ["qwen3", "guided", "\n"],
    ["deepseek_r1_distill", "free", ""],
    ["deepseek_r1_distill", "guided", ""],
  ])("%s, with %s tags, a right response splits at </think> and earns full marks", async (name, tags, first) => {
    const model = modelWith(published(name));
    const settings = parseSettings("train", { model, out: "unused", task: "math", tags, ...FORM });
    const files = await openModel(model, undefined, silent);
    const chat = openChat(files, ["<think>", "</think>"], settings);
    const [row] = await rowsOf(dataFile([ROW]), FORM);
    const prompt = encodePrompt(row, { chat, architecture: files.architecture, settings, notify: silent });
    const builder = new TreeBuilder(stagesFor(row.task.sections, settings, 1, 2), chat);
    let { tree, branches } = builder.start({ ...prompt, key: [] });
    const script = [`${first}Add.\n</think>`, "\n\nIt is $\\boxed{5}$."].flatMap((text) => chat.tokenizer.encode(text));
    for (const token of [...script, chat.stopIds[0]])
      branches = branches.flatMap((branch) => builder.append(branch, { token, logprob: -1, entropy: 1 }).branches);
    const [thought] = tree.children;
    expect(thought.children.map(({ text }) => text)).toEqual(Array(2).fill("\n\nIt is $\\boxed{5}$."));
    const { completion } = responseOf(prompt, [thought, thought.children[0]], chat).sample;
    expect(completion).toBe("<think>\nAdd.\n</think>\n\nIt is $\\boxed{5}$.");
    expect(await marks("math", ROW, [completion])).toEqual(["11"]);
  });
});
