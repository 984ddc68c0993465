import { Command } from "commander";
import { describe, expect, it } from "vitest";
import { addFlags } from "../../src/cli/arguments.js";
import { warnOfIgnored } from "../../src/config/ignored.js";
import { resolveSettings } from "../../src/config/resolve.js";
import { file } from "../support/files.js";

const required = { model: "m", task: "math", out: "o" };

function parsed(name, line) {
  const [words, said] = [[name, ...line.split(" ")], []];
  const program = new Command().exitOverride();
  const parser = program.command(name).argument("[recipe]");
  const read = addFlags(parser, name, words);
  program.parse(words, { from: "user" });
  return { options: read(parser.args[0], parser.opts(), ({ message }) => said.push(message)), said };
}

describe("a command line", () => {
  it("names a flag that is given twice, unless it gathers its values", () => {
    const { options, said } = parsed("train", "--task math --task=code --data a --data b --think --no-think");
    expect(options).toEqual({ task: "code", data: ["a", "b"], think: false });
    expect(said).toEqual(["--task", "--think"].map((flag) => `${flag} is given 2 times; only the last counts.`));
  });

  it("has all its mistakes listed at once", () => {
    expect(() => parsed("train", "--thougts 4 --beta x --num_generations 8 --output_dir=o --no-thinking")).toThrow(
      /5 problems.*'--thougts'. Did you mean --thoughts.*in a recipe.*--out\?.*--no-think\?.*--beta cannot be 'x'/s,
    );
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

  it("takes a recipe with no-break spaces after its keys", () => {
    expect(parsed("train", file("a.yaml", "beta:\u00a00\nseed:\u00a01")).options).toEqual({ beta: 0, seed: 1 });
  });

  it("gives compare a list for a grid", () => {
    const { options } = parsed("compare", "--beta 0,0.04 --system-prompt a,b");
    expect(options).toEqual({ beta: ["0", "0.04"], systemPrompt: "a,b" });
  });
});

describe("options", () => {
  it("have all their problems listed at once", () => {
    expect(() => resolveSettings("train", { model: "m", thoughts: 0, pushToHub: true, beta: "x" })).toThrow(
      /4 problems.*--thoughts cannot be 0.*"pushToHub" for train.\n.*--beta.*--out is required/s,
    );
  });

  it.each([
    [{ rewardTimeout: "30.5" }, 30.5],
    [{ learningRate: " 1e-6" }, 1e-6],
    [{ usePeft: "No" }, false],
    [{ lossType: "DAPO" }, "dapo"],
    [{ answers: "2" }, 2],
    [{ rewardWeights: ["1", "0.5"] }, [1, 0.5]],
    [{ rewardWeights: 2 }, [2]],
    [{ loraTargetModules: "q_proj, v_proj" }, ["q_proj", "v_proj"]],
    [{ loraTargetModules: ["all-linear"] }, undefined],
    [{ maxSteps: -1 }, undefined],
    [{ chatTemplateKwargs: '{"a": 1}' }, { a: 1 }],
    [{ systemPrompt: " Yes" }, " Yes"],
  ])("are read from %j", (options, wanted) => {
    expect(resolveSettings("train", { ...required, ...options })[Object.keys(options)[0]]).toEqual(wanted);
  });

  it.each([
    ["train", { beta: "" }],
    ["train", { beta: "0,5" }],
    ["train", { rewardWeights: "0,5" }],
    ["train", { warmupSteps: 1.5 }],
    ["train", { promptsPerStep: 1e8 }],
    ["train", { chatTemplateKwargs: { messages: [] } }],
    ["generate", { samples: 1e8, out: undefined }],
  ])("of %s are refused for %j", (command, options) => {
    expect(() => resolveSettings(command, { ...required, ...options })).toThrow(/^--[\w-]+ cannot be/);
  });

  it.each([
    ["train", { answers: 4, algorithm: "grpo" }, ["--answers has no effect with --algorithm grpo."]],
    ["train", { loraR: 8, usePeft: false }, ["--lora-r has no effect with --no-use-peft."]],
    ["train", { cispoCap: 2 }, ["--cispo-cap has no effect without --loss-type cispo."]],
    ["train", { cispoCap: 2, lossType: "cispo", loraR: 8, answers: 2, topK: 3 }, []],
    ["train", { numTrainEpochs: 2, maxSteps: -1 }, []],
    ["eval", { topK: 3, out: undefined }, [expect.stringContaining("--top-k has no effect without --pass-at")]],
  ])("of %s, given as %j, warn of what has no effect", (command, options, wanted) => {
    const [all, said] = [{ ...required, ...options }, []];
    warnOfIgnored(all, resolveSettings(command, all), ({ message }) => said.push(message));
    expect(said).toEqual(wanted);
  });
});
