import { expect, it } from "vitest";
import { addAdvice, blameAsync, phraseOf, UserError } from "../../src/util/errors.js";
import { joined, option, phrase } from "../../src/util/phrase.js";

it.each([
  [option("maxSteps"), "--max-steps", "`maxSteps`"],
  [option("resume", true), "--resume", "`resume: true`"],
  [option("think", false), "--no-think", "`think: false`"],
  [option("algorithm", "grpo"), "--algorithm grpo", '`algorithm: "grpo"`'],
  [option("passAt", [1, 4]), "--pass-at 1,4", "`passAt: [1,4]`"],
  [joined([option("seed", 0), "my --seed"], " in "), "--seed 0 in my --seed", "`seed: 0` in my --seed"],
])("spells an option for the command and for the library", (text, flags, options) => {
  expect([text.withFlags(), String(text)]).toEqual([flags, options]);
});

it("joins the lines of its source, and keeps the line breaks of its values", () => {
  const text = phrase`one
    two ${"a\n  b"}`;
  expect(String(text)).toBe("one two a\n  b");
});

it("keeps an error's options through the errors that quote it, and through advice", async () => {
  const cause = new UserError(phrase`Raise ${option("maxPromptTokens")}.`);
  const error = await blameAsync("rows.jsonl", () => Promise.reject(cause)).catch((thrown) => thrown);
  for (const step of [1, 2]) addAdvice(error, phrase`Saved step ${step}. Pass ${option("resume", true)}.`);
  expect(error.options).toEqual(["maxPromptTokens"]);
  expect(error.message).toBe("rows.jsonl: Raise `maxPromptTokens`.\nSaved step 2. Pass `resume: true`.");
  expect(phraseOf(error).withFlags()).toBe("rows.jsonl: Raise --max-prompt-tokens.\nSaved step 2. Pass --resume.");
});
