import { Command } from "commander";
import { describe, expect, it } from "vitest";
import { addFlags } from "../../src/cli/arguments.js";
import { idleOptions, parseSettings } from "../../src/config/options.js";
import { file } from "../support/files.js";

const required = { model: "m", task: "math", out: "o" };

function parsed(name, line) {
  const [words, said] = [[name, ...line.split(" ")], []];
  const program = new Command().exitOverride();
  const parser = program.command(name).argument("[recipe]");
  const read = addFlags(parser, name);
  program.parse(words, { from: "user" });
  return { options: read(({ message }) => said.push(message)), said };
}

describe("a command line", () => {
  it("names a flag that is given twice, unless it gathers its values", () => {
    const { options, said } = parsed("train", "--task math --task=code --data a --data b --think --no-think");
    expect(options).toEqual({ task: "code", data: ["a", "b"], think: false });
    expect(said).toEqual(["--task", "--think"].map((flag) => `${flag} is given 2 times; only the last counts.`));
  });

  it("has all its mistakes listed at once", () => {
    expect(() =>
      parsed("train", "--thougts 4 --beta x --max_completion_length 8 --output_dir=o --no-thinking"),
    ).toThrow(
      /5 problems.*'--thougts'. Did you mean --thoughts.*in a recipe.*--out\?.*--no-think\?.*`beta` cannot be 'x'/s,
    );
  });

  it("lets --num-generations replace the thoughts of a recipe or of an earlier flag", () => {
    for (const before of [file("a.yaml", "thoughts: 8"), "--thoughts 8"])
      expect(parsed("train", `${before} --num-generations 16`).options).toEqual({ numGenerations: 16 });
  });

  it("takes JSON, and text that looks like a flag", () => {
    expect(parsed("generate", '--prompt --why --chat-template-kwargs {"a":false}').options).toEqual({
      prompt: "--why",
      chatTemplateKwargs: { a: false },
    });
  });

  it("names the keys of a recipe that the command does not take", () => {
    expect(parsed("train", file("a.yaml", "beta: 0\npass_at: [1]")).said).toEqual([
      expect.stringMatching(/^train does not use these settings of .*: pass_at.$/),
    ]);
  });

  it("does not count among them those that choose the held-out rows", () => {
    const recipe = file("a.yaml", "data: a\nvalidation_split: 0.1\nbeta: 0\nout: o");
    expect(parsed("eval", recipe).said).toEqual([expect.stringMatching(/: beta, out.$/)]);
  });

  it("names a no-break space in a recipe, which YAML takes for a part of the key", () => {
    expect(() => parsed("train", file("a.yaml", "seed: 1\nbeta:\u00a00\n"))).toThrow("line 2 has a no-break space");
  });

  it("reads yes, no and a quoted number for a switch or a number, and leaves them as text elsewhere", () => {
    const { options } = parsed(
      "train",
      file("a.yaml", "use_peft: no\nresume: Yes\nsystem_prompt: yes\nbeta: '1e-3'\nrevision: '1'"),
    );
    expect(options).toEqual({ usePeft: false, resume: true, systemPrompt: "yes", beta: 0.001, revision: "1" });
  });

  it("names a word that belongs to no flag", () => {
    expect(() => parsed("train", `${file("a.yaml", "")} --seed 1 2`)).toThrow("'2' belongs to no flag");
  });

  it("gives compare a list for a grid", () => {
    const { options } = parsed("compare", "--beta 0,0.04 --system-prompt a,b");
    expect(options).toEqual({ beta: [0, 0.04], systemPrompt: "a,b" });
  });
});

describe("options", () => {
  it("have all their problems listed at once", () => {
    expect(() => parseSettings("train", { model: "m", thoughts: 0, pushToHub: true, beta: "x" })).toThrow(
      /4 problems.*`thoughts` cannot be 0.*"pushToHub" for train.\n.*`beta`.*`out` is required/s,
    );
  });

  it.each([
    [{ rewardWeights: 2 }, [2]],
    [{ loraTargetModules: ["all-linear"] }, undefined],
    [{ maxSteps: -1 }, undefined],
    [{ systemPrompt: " Yes" }, " Yes"],
  ])("are read from %j", (options, wanted) => {
    expect(parseSettings("train", { ...required, ...options })[Object.keys(options)[0]]).toEqual(wanted);
  });

  it.each([
    ["train", { beta: "" }],
    ["train", { learningRate: "1e-6" }],
    ["train", { lossType: "DAPO" }],
    ["train", { beta: "0,5" }],
    ["train", { rewardWeights: "0,5" }],
    ["train", { warmupSteps: 1.5 }],
    ["train", { promptsPerStep: 1e8 }],
    ["train", { chatTemplateKwargs: { messages: [] } }],
    ["generate", { samples: 1e8, out: undefined }],
  ])("of %s are refused for %j", (command, options) => {
    expect(() => parseSettings(command, { ...required, ...options })).toThrow(/^`\w+` cannot be/);
  });

  it.each([
    ["train", { answers: 4, algorithm: "grpo" }, ["--answers has no effect with --algorithm grpo."]],
    ["train", { loraR: 8, usePeft: false }, ["--lora-r has no effect with --no-use-peft."]],
    ["train", { cispoCap: 2 }, ["--cispo-cap has no effect without --loss-type cispo."]],
    ["train", { cispoCap: 2, lossType: "cispo", loraR: 8, answers: 2, topK: 3 }, []],
    ["train", { numTrainEpochs: 2, maxSteps: -1 }, []],
    ["eval", { topK: 3, out: undefined }, [expect.stringContaining("--top-k has no effect without --pass-at")]],
  ])("of %s, given as %j, warn of what has no effect", (command, options, wanted) => {
    const all = { ...required, ...options };
    expect(idleOptions(command, all, parseSettings(command, all)).map((one) => one.withFlags())).toEqual(wanted);
  });
});
