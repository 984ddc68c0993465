import { expect, it } from "vitest";
import { bridge } from "../../src/engine/tensor/bridge.js";
import { UserError } from "../../src/index.js";
import { openModel } from "../../src/model/hub/model.js";
import { silent } from "../../src/util/events.js";
import { fixture, json } from "../support/files.js";
import { ENGINES, expectSameTokens, largestGap, load, sequenceLogProbs } from "../support/models.js";

bridge().setThreads(2);

/** The larger ones download 1.4 GB, so they run only on request. */
const FILES = ["smollm2.json", ...(process.env.GRPO_MA_TEST_LARGE ? ["smollm2-360m.json", "granite-350m.json"] : [])];

it.for(FILES)("matches Transformers on the pretrained model of %s", { timeout: 480_000 }, async (file, { skip }) => {
  const { model, chats, tokens, base } = json(fixture(file));
  await openModel(model, undefined, silent).catch((error) => {
    skip(error instanceof UserError && /Hub|download|OFFLINE/.test(error.message), error.message);
    throw error;
  });
  await expectSameTokens(model, chats);
  for (const [name, engine] of ENGINES) {
    const gap = largestGap(sequenceLogProbs(await load({ model }, engine), tokens), base);
    if (process.env.GRPO_MA_TEST_LARGE) console.log(`${model}, ${name}: ${gap}`);
    expect(gap).toBeLessThan(1e-3);
  }
});
