/** Where responses split and end, with the draws scripted. */
import { describe, expect, it, vi } from "vitest";
import { termsOf } from "../../src/objective/terms.js";
import { TreeBuilder } from "../../src/rollout/branches.js";
import { scoreTrees } from "../../src/rollout/responses.js";
import { stagesFor } from "../../src/rollout/stages.js";
import { isWellFormed } from "../../src/scoring/sections.js";
import { scoresOf } from "../support/tasks.js";

const THINK = ["think", "answer"];

/** Every branch draws the pieces of `script` in turn. A piece is text, or bytes. */
async function grow(script, { sections = THINK, started = "", ...changes } = {}) {
  const pieces = [Buffer.from("<eos>"), Buffer.from("<eot>")];
  const idOf = (piece) => {
    const found = pieces.findIndex((known) => known.equals(Buffer.from(piece)));
    return found >= 0 ? found : pieces.push(Buffer.from(piece)) - 1;
  };
  const tokenizer = {
    encode: (text) => (text ? [idOf(text)] : []),
    decode: (ids) => Buffer.concat(ids.map((id) => pieces[id])).toString(),
  };
  const chat = { tokenizer, stopIds: [0, 1], bannedIds: [] };
  const settings = { algorithm: "grpo-ma", tags: "free", maxThoughtTokens: 6, maxAnswerTokens: 4, ...changes };
  const builder = new TreeBuilder(stagesFor(sections, settings, 1, 2), chat);
  const prompt = {
    tokens: [idOf("prompt")],
    started,
    key: [],
    row: {},
    messages: [],
    images: [],
    task: { sections, task: {} },
  };
  let { tree, branches, input: read } = builder.start(prompt);
  for (const piece of script) {
    expect(branches).not.toEqual([]);
    const next = branches.map((branch) => builder.append(branch, { token: idOf(piece), logprob: -1, entropy: 1 }));
    branches = next.flatMap((continuation) => continuation.branches);
    read = [...read, ...next[0].input];
  }
  expect(branches).toEqual([]);
  const reward = vi.fn(({ completion }) => isWellFormed(completion, sections));
  const samples = await scoreTrees([{ prompt, tree }], chat, (all) =>
    all.map(({ sample }) => ({ reward: Number(reward(sample)) })),
  );
  const shown = (ids) => ids.map((id) => pieces[id].toString());
  const [thought] = tree.children;
  return { tree, thought, answer: thought.children?.[0], sample: samples[0], samples, reward, shown, read };
}

describe("the break", () => {
  it.each([
    [["a", ".</", "think", ">\n\n"]],
    [["a", "</think>"]],
    [[[0xe4, 0xbd], "</think>"]],
    [["a", "b", "c", "d", "</thi", "nk>"]],
  ])("comes after the token that completes it: %j", async (pieces) => {
    const { thought, answer, shown } = await grow([...pieces, "x", "<eos>"]);
    expect(thought.tokens).toHaveLength(pieces.length);
    expect(thought.finish).toBe("tag");
    expect(shown(answer.tokens)).toEqual(["x", "<eos>"]);
  });

  it("keeps the sampled ids for the answers and for training", async () => {
    const { tree, read, shown } = await grow(["he", "llo", "</think>", "x", "<eos>"]);
    expect(shown(read)).toEqual(["prompt", "he", "llo", "</think>", "x"]);
    expect(shown(termsOf([tree], { lossType: "grpo" }, [6, 4])[0][1].tokens)).toEqual([
      "prompt",
      "he",
      "llo",
      "</think>",
      "x",
      "<eos>",
    ]);
  });

  it("does not break a character that spans two nodes", async () => {
    const { sample } = await grow(["a", [0xe4, 0xbd], [0xa0], "<eos>"], { maxThoughtTokens: 2 });
    expect(sample.completion).toBe("a你");
  });

  it("is not made by plain GRPO, whose limit is both limits together", async () => {
    const { thought, sample } = await grow(["<think>", "a", "</think>", ..."bcdefgh"], { algorithm: "grpo" });
    expect(thought.children).toBeUndefined();
    expect(sample).toMatchObject({ thought: "a", answer: "bcdefgh" });
  });
});

describe("the end of the turn", () => {
  it.each(["<eos>", "<eot>"])("is either stop id, also as the last allowed token: %s", async (stop) => {
    const { tree, answer, sample } = await grow(["<think>a</think>", "<answer>", " 4 ", "</answer>", stop]);
    expect(answer).toMatchObject({ finish: "eos", text: "<answer> 4 </answer>" });
    expect(sample).toMatchObject({
      completion: "<think>a</think><answer> 4 </answer>",
      thought: "a",
      answer: "4",
      reward: 1,
    });
    expect(termsOf([tree], { lossType: "grpo" }, [6, 4])[0][1].positions).toEqual([2, 3, 4, 5]);
  });

  it("in a thought makes a whole response, scored once, with empty answers", async () => {
    const { thought, samples, reward } = await grow(["a", "<eos>"]);
    expect(thought.children.map((node) => [node.tokens, node.reward])).toEqual([
      [[], 0],
      [[], 0],
    ]);
    expect(samples).toHaveLength(2);
    expect(reward).toHaveBeenCalledTimes(1);
  });

  it("is not a thought's limit, after which answers still follow", async () => {
    const { thought, sample } = await grow([..."abcdef", ..."wxyz"]);
    expect(thought.finish).toBe("length");
    expect(thought.children[0].text).toBe("wxyz");
    expect(sample).toMatchObject({ thought: "abcdefwxyz", answer: "" });
  });

  it("leaves the parts of a cut thought as `score` finds them", async () => {
    const script = [..."abcdef", ..."wxyz"];
    const { sample } = await grow(script);
    const task = { prompt: () => "q", rewards: { answer: ({ answer }) => answer.length } };
    expect((await scoresOf(task, [{}], [sample.completion]))[0].reward).toBe(sample.answer.length);
  });
});

describe("guided tags", () => {
  const guided = { tags: "guided", maxThoughtTokens: 2 };

  it("open each part and close a cut thought, and carry no loss", async () => {
    const { tree, thought, answer, sample } = await grow(["a", "b", "4</answer>", "<eos>"], guided);
    expect(sample).toMatchObject({ completion: "<think>ab</think><answer>4</answer>", reward: 1 });
    expect(thought.logprobs).toEqual([null, -1, -1, null]);
    expect(answer.logprobs).toEqual([null, -1, -1]);
    expect(termsOf([tree], { lossType: "grpo" }, [6, 4])[0].map((term) => term.positions)).toEqual([
      [2, 3],
      [6, 7],
      [6, 7],
    ]);
  });

  it("finish an opening that the closing token began", async () => {
    const { sample } = await grow(["a</think", "><", "4</answer>", "<eos>"], guided);
    expect(sample.completion).toBe("<think>a</think><answer>4</answer>");
  });

  it.each(["free", "guided"])("are not doubled where the template opened the thought (%s)", async (tags) => {
    const script = ["a</think>", tags === "free" ? "<answer>4</answer>" : "4</answer>", "<eos>"];
    const { sample } = await grow(script, { tags, started: "<think>\n" });
    expect(sample).toMatchObject({ completion: "<think>\na</think><answer>4</answer>", reward: 1 });
  });

  it.each(["grpo-ma", "grpo"])("cover three sections with %s", async (algorithm) => {
    const sections = ["analysis", "process", "answer"];
    const { sample, thought } = await grow([..."abcd", "4</answer>", "<eos>"], { ...guided, algorithm, sections });
    expect(thought.forcedClose).toBe(true);
    expect(sample.completion).toBe("<analysis>ab</analysis><process>cd</process><answer>4</answer>");
  });
});
