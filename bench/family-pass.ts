/** One case of bench/families.ts, in a process of its own. Takes it as JSON, and prints its result as JSON. */

import { startEngine } from "../dist/engine/runtime/engine.js";
import { bridge } from "../dist/engine/tensor/bridge.js";
import { Owner } from "../dist/engine/tensor/scope.js";
import { op, type Tensor, zeros } from "../dist/engine/tensor/tensor.js";
import { denseWeights, weightShapes } from "../dist/model/architecture.js";
import { Decoder } from "../dist/model/decoder.js";
import { familyOf } from "../dist/model/families/families.js";
import { frozenType } from "../dist/model/hub/model.js";
import { mapAdapter, newAdapter } from "../dist/model/nn/lora.js";
import { Estimates } from "../dist/policy/memory/estimates.js";
import { sizeOf } from "../dist/policy/memory/pass-size.js";
import { microBatches } from "../dist/policy/micro-batches.js";
import { backwardPass } from "../dist/policy/passes.js";
import { must } from "../dist/util/errors.js";
import { silent } from "../dist/util/events.js";
import type { JsonObject } from "../dist/util/files.js";
import { largest, range } from "../dist/util/numbers.js";
import { Random } from "../dist/util/random.js";
import { RANK } from "./workloads.js";

export interface PassCase {
  config: JsonObject;
  /** The tokens of the prompt, of each of four thoughts, and of each of their four answers. */
  lengths: [number, number, number];
  /** A tree of more tokens is parted at its forks. */
  enough: number;
  recompute: boolean;
}

export interface PassOutcome {
  seconds: number;
  grownBytes: number;
  estimatedBytes: number;
}

const MOST_TOKENS = 4096;
const { config, lengths, enough, recompute }: PassCase = JSON.parse(process.argv[2] ?? "");
const engine = await startEngine({ device: "cpu", threads: 1, dtype: "auto" }, silent);
const architecture = familyOf(config, "The config")(config, "The config");
const owner = new Owner();

/** Drawing is slow, so the weights of one shape are copies. */
const drawn = new Map<string, Tensor>();
function randomWeight(shape: readonly number[]): Tensor {
  const dtype = frozenType(engine, { dtype: "bfloat16", shape: [...shape] });
  const bound = 1 / Math.sqrt(must(shape.at(-1)));
  const made = drawn.get(String(shape))?.on("cpu", dtype, true);
  if (made) return made;
  drawn.set(String(shape), op("uniform_", zeros(shape, dtype, "cpu"), -bound, bound));
  return must(drawn.get(String(shape)));
}

const weights = owner.keep(() =>
  denseWeights(
    architecture,
    Array.from(weightShapes(architecture), ([name, shape]): [string, Tensor] => [
      name,
      name.includes("norm") ? op("full", shape, 1, "float32") : randomWeight(shape),
    ]),
  ),
);
const adapted = new Map([...architecture.modules.linears].filter(([name]) => !architecture.onRequest?.test(name)));
const adapter = owner.keep(() =>
  mapAdapter(newAdapter(adapted, { rank: RANK, alpha: RANK, seed: 0, device: "cpu" }), (matrix) => matrix.leaf()),
);
const model = new Decoder(engine, architecture, weights, adapter);

const random = new Random(["bench"]);
function randomTree([prompt, thought, answer]: PassCase["lengths"]): ReturnType<typeof microBatches> {
  const draw = (count: number): number[] => range(count).map(() => random.integer(0, architecture.vocabSize - 1));
  const below = (before: number[], count: number) => ({
    tokens: [...before, ...draw(count)],
    positions: range(count, before.length),
  });
  const root = draw(prompt);
  const terms = range(4).flatMap(() => {
    const parent = below(root, thought);
    return [parent, ...range(4).map(() => below(parent.tokens, answer))];
  });
  return microBatches([terms], { most: MOST_TOKENS, enough });
}

const options = { temperature: 1, recompute, trunkTokens: MOST_TOKENS - enough };
function train(batches: ReturnType<typeof microBatches>): void {
  for (const batch of batches) backwardPass(model, batch, options, (logProbs) => logProbs.sum());
}

// The plan counts the libraries' code and the adapter's gradients elsewhere, so a small pass brings them in first.
train(randomTree([2, 2, 1]));
bridge().releaseMemory();
const batches = randomTree(lengths);
const [before, start] = [process.memoryUsage.rss(), performance.now()];
train(batches);
const estimates = new Estimates(engine, architecture);
const outcome: PassOutcome = {
  seconds: (performance.now() - start) / 1000,
  grownBytes: process.resourceUsage().maxRSS * 1024 - before,
  estimatedBytes: largest(
    batches.map((batch) => estimates.pass(sizeOf(engine, batch, options.trunkTokens), MOST_TOKENS, RANK, recompute)),
  ),
};
console.log(JSON.stringify(outcome));
