import { expect, it } from "vitest";
import { openModel } from "../../src/hub/model.js";
import { UserError } from "../../src/index.js";
import { silent } from "../../src/util/events.js";
import { fixture, json } from "../support/files.js";
import { engine, largestGap, load } from "../support/models.js";
import { promptsOf, tailLogProbs } from "../support/vision.js";

it("matches Transformers on the pretrained SmolVLM-256M-Instruct", { timeout: 480_000 }, async ({ skip }) => {
  const { model, rows, tiled, tokens, tail, base } = json(fixture("smolvlm.json"));
  await openModel(model, undefined, silent).catch((error) => {
    skip(error instanceof UserError && /Hub|download|OFFLINE/.test(error.message), error.message);
    throw error;
  });
  expect((await promptsOf(model, rows)).prompts.map((prompt) => prompt.tokens)).toEqual(tiled);
  const { prompts } = await promptsOf(model, rows.slice(0, 1), { maxPixels: 512 * 512 });
  expect(prompts[0].tokens).toEqual(tokens);
  expect(largestGap(await tailLogProbs(await load({ model }, engine), prompts, tail, 1), base)).toBeLessThan(1e-3);
});
