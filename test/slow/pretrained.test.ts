import { expect, it } from "vitest";
import { openModel } from "../../src/hub/model.js";
import { UserError } from "../../src/index.js";
import { bridge } from "../../src/tensor/bridge.js";
import { silent } from "../../src/util/events.js";
import { fixture, json } from "../support/files.js";
import { ENGINES, expectSameTokens, largestGap, load, sequenceLogProbs } from "../support/models.js";

bridge().setThreads(2);

it("matches Transformers on the pretrained SmolLM2-135M-Instruct", { timeout: 480_000 }, async ({ skip }) => {
  const { model, chats, tokens, base } = json(fixture("smollm2.json"));
  await openModel(model, undefined, silent).catch((error) => {
    skip(error instanceof UserError && /Hub|download|OFFLINE/.test(error.message), error.message);
    throw error;
  });
  await expectSameTokens(model, chats);
  for (const [, engine] of ENGINES) {
    expect(largestGap(sequenceLogProbs(await load({ model }, engine), tokens), base)).toBeLessThan(1e-3);
  }
});
