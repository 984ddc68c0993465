import { expect, it } from "vitest";
import { UserError } from "../../src/index.js";
import { openModel } from "../../src/model/hub/model.js";
import { silent } from "../../src/util/events.js";
import { fixture, json } from "../support/files.js";
import { engine, largestGap, load } from "../support/models.js";
import { promptsOf, tailLogProbs } from "../support/vision.js";

/** The others download 2 GB, so they run only on request. */
const FILES = ["smolvlm.json", ...(process.env.GRPO_MA_TEST_LARGE ? ["smolvlm-500m.json", "smolvlm2.json"] : [])];

it.for(FILES)("matches Transformers on the pretrained model of %s", { timeout: 480_000 }, async (file, { skip }) => {
  const { model, rows, tiled, tokens, tail, base } = json(fixture(file));
  await openModel(model, undefined, silent).catch((error) => {
    skip(error instanceof UserError && /Hub|download|OFFLINE/.test(error.message), error.message);
    throw error;
  });
  expect((await promptsOf(model, rows)).prompts.map((prompt) => prompt.tokens)).toEqual(tiled);
  const { prompts } = await promptsOf(model, rows.slice(0, 1), { maxPixels: 512 * 512 });
  expect(prompts[0].tokens).toEqual(tokens);
  const gap = largestGap(await tailLogProbs(await load({ model }, engine), prompts, tail, 1), base);
  if (process.env.GRPO_MA_TEST_LARGE) console.log(`${model}: ${gap}`);
  expect(gap).toBeLessThan(1e-3);
});
