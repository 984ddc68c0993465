import { readdirSync, readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { flagsOf } from "../../src/cli/flags.js";
import { designOf } from "../../src/commands/compare/arms.js";
import { parseSettings } from "../../src/config/options.js";
import { readRecipe } from "../../src/config/recipe.js";
import { schemas } from "../../src/config/schema.js";
import { file } from "../support/files.js";

describe("settings", () => {
  const required = { model: "m", task: "math", out: "o" };

  const shared = {
    thoughts: 4,
    answers: 4,
    temperature: 1,
    epsilon: 0.2,
    epsilonHigh: 0.28,
    maxThoughtTokens: 768,
    maxAnswerTokens: 256,
    tags: "free",
  };

  it("default to a learning rate that is chosen, four prompts and no KL term", () => {
    const own = { learningRate: "auto", beta: 0, promptsPerStep: 4 };
    expect(parseSettings("train", required)).toMatchObject({ ...shared, ...own });
  });

  it("are the paper's in its recipe", () => {
    const own = { learningRate: 1e-5, beta: 0.04, promptsPerStep: 1, loraR: 64, loraDropout: 0.05 };
    expect(parseSettings("train", readRecipe("recipes/grpo-ma.yaml", "train"))).toMatchObject({ ...shared, ...own });
  });

  it("suggest the nearest key, and name a missing one", () => {
    expect(() => parseSettings("train", { ...required, learningrate: 1 })).toThrow('Did you mean "learningRate"?');
    expect(() => parseSettings("train", { ...required, out: undefined })).toThrow("`out` is required");
  });

  it("are read in either spelling, from YAML or JSON", () => {
    const wanted = { adamBeta1: 0.8, loraR: 8, usePeft: false, topK: 5 };
    expect(
      readRecipe(file("a.yaml", "\uFEFFadam_beta1: 0.8\r\nlora_r: 8\r\nuse_peft: false\r\ntop_k: 5\r\n"), "train"),
    ).toEqual(wanted);
    expect(readRecipe(file("a.json", JSON.stringify(wanted, null, "\t")), "train")).toEqual(wanted);
    expect(readRecipe(file("a.yaml", "beta: 0\rseed: 1\r"), "train")).toEqual({ beta: 0, seed: 1 });
    expect(() => readRecipe(file("a.yaml", "lora_r: 8\nloraR: 4"), "train")).toThrow("set twice");
  });

  it("of a training recipe serve eval, on the held-out file", () => {
    expect(readRecipe(file("a.yaml", "data: a\neval_data: b\nbeta: 0"), "eval")).toEqual({ data: "b" });
  });

  it("each have a row of the manual that says what they mean", () => {
    const rows = readFileSync("docs/settings.md", "utf8").matchAll(/^\| (`--.*?) \|(?:.*\|)?([^|]*)\|$/gm);
    const explained = [...rows].flatMap(([, flags, meaning]) =>
      meaning.trim().length > 10 ? flags.match(/--[\w-]+/g) : [],
    );
    const flags = Object.keys(schemas)
      .flatMap(flagsOf)
      .filter((flag) => !flag.negate);
    expect(flags.map(({ long }) => long).filter((flag) => !explained.includes(flag))).toEqual([]);
  });

  it.each(readdirSync("recipes", { recursive: true }).filter((name) => name.endsWith(".yaml")))(
    "in %s are valid",
    (name) => {
      const recipe = readRecipe(`recipes/${name}`, "compare");
      if (recipe.arms) expect(designOf({ out: "o", ...recipe }).arms.length).toBe(Object.keys(recipe.arms).length);
      else {
        const command = /sft|warm-up/.test(name) ? "sft" : "train";
        const written = readRecipe(`recipes/${name}`, command);
        expect(parseSettings(command, { ...required, ...written })).toMatchObject(written);
        expect(Object.keys(written)).toEqual(expect.arrayContaining(Object.keys(recipe)));
      }
    },
  );
});
