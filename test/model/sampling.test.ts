/** Windows, recurrent states and experts through the sampler's cache: forks, written tags and prompts in pieces. */
import { describe, expect, it } from "vitest";
import { openChat } from "../../src/model/chat/chat.js";
import { openModel } from "../../src/model/hub/model.js";
import { termsOf } from "../../src/objective/terms.js";
import { microBatches } from "../../src/policy/micro-batches.js";
import { logProbsOf } from "../../src/policy/passes.js";
import { sampleTrees } from "../../src/rollout/local-sampler.js";
import { stagesFor } from "../../src/rollout/stages.js";
import { paths } from "../../src/rollout/tree.js";
import { silent } from "../../src/util/events.js";
import { range } from "../../src/util/numbers.js";
import { FAMILIES, fixture, TEXT_FAMILIES } from "../support/files.js";
import { ENGINES, largestGap, load } from "../support/models.js";

describe.each(ENGINES)("sampler and trainer agree on %s", (_, engine) => {
  it.each(TEXT_FAMILIES.filter((family) => !FAMILIES.includes(family)))("%s", async (family) => {
    const model = await load({ model: fixture(family, "model"), adapter: fixture(family, "adapter") }, engine);
    const chat = openChat(await openModel(fixture(family, "model"), undefined, silent), []);
    const limits = { algorithm: "grpo-ma", tags: "guided", maxThoughtTokens: 14, maxAnswerTokens: 5 };
    // Thoughts end at different times, so some branches read a written tag while others read one token.
    const stages = stagesFor(["think", "answer"], limits, 3, 2).map((stage, i) => (i ? stage : { ...stage, end: "e" }));
    const requests = [150, 2, 40, 40].map((length, i) => ({
      tokens: range(length).map((j) => (j * j) % 251),
      started: "",
      stages,
      key: [i],
    }));
    const memory = { cachedTokens: 1e5, rows: 18, prefillTokens: 90 };
    const sampler = { model, chat: { ...chat, stopIds: range(8) }, memory, temperature: 1, topK: 0, topP: 1 };
    const trees = await sampleTrees(sampler, requests);
    expect(new Set(trees.flatMap((tree) => tree.children.map((node) => node.tokens.length))).size).toBeGreaterThan(1);
    const batches = microBatches(termsOf(trees, { lossType: "grpo" }, []), { most: 1e9, enough: 1e9 });
    const sampled = trees.flatMap(paths).flatMap((path) => path.at(-1).logprobs.filter((value) => value !== null));
    expect(largestGap(sampled, logProbsOf(model, batches[0], 1))).toBeLessThan(1e-4);
  });
});
