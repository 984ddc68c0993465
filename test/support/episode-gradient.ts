/** Holds a tree of episodes to a loss and a gradient that test/fixtures/make_episodes.py took from its peer. */
import { expect } from "vitest";
import { scope } from "../../src/engine/tensor/scope.js";
import { Decoder } from "../../src/model/decoder.js";
import { adapterTensors } from "../../src/model/hub/adapter.js";
import { mapAdapter } from "../../src/model/nn/lora.js";
import { policyLoss } from "../../src/objective/loss.js";
import { termsOf } from "../../src/objective/terms.js";
import { byTerm, microBatches } from "../../src/policy/micro-batches.js";
import { backwardPass, logProbsOf } from "../../src/policy/passes.js";
import { limitsOf } from "../../src/rollout/stages.js";
import { fixture, json, storedFloats } from "./files.js";
import { engine, load, relativeError } from "./models.js";

/** Checks one pass, and passes of `smallPass` tokens. Returns how many tokens the one pass has. */
export async function expectPeerGradient(name, { tree, prompt, settings }, smallPass) {
  const terms = termsOf([tree], settings, limitsOf(prompt.task, settings));
  const [start, reference] = await Promise.all(
    ["adapter", "reference"].map((adapter) =>
      load({ model: fixture("qwen2/model"), adapter: fixture("qwen2", adapter) }),
    ),
  );
  const [whole] = microBatches(terms, { most: 1e9, enough: 1e9 });
  for (const [term, values] of byTerm(whole, logProbsOf(reference, whole, settings.temperature)))
    term.reference = values;
  const wanted = storedFloats(fixture(`episodes/gradient-${name}.safetensors`));
  for (const most of [1e9, smallPass]) {
    scope(() => {
      const adapter = mapAdapter(start.adapter, (matrix) => matrix.leaf());
      const policy = new Decoder(engine, start.architecture, start.weights, adapter);
      let total = 0;
      for (const batch of microBatches(terms, { most, enough: most })) {
        backwardPass(policy, batch, settings, (logProbs, { terms }) => {
          const part = policyLoss(logProbs, terms, settings).loss;
          total += part.item();
          return part;
        });
      }
      expect(total).toBeCloseTo(json(fixture("episodes/expected.json"))[name].loss, 4);
      for (const [key, leaf] of adapterTensors(adapter)) {
        expect(relativeError(leaf.grad().numbers(), wanted[key]), key).toBeLessThan(1e-4);
      }
    });
  }
  return whole.pieces[0].tokens.length;
}
