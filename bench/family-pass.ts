/** One case of bench/families.ts, in a process of its own. Takes it as JSON, and prints its result as JSON. */

import { startEngine } from "../dist/engine/runtime/engine.js";
import { bridge } from "../dist/engine/tensor/bridge.js";
import { Owner, scope } from "../dist/engine/tensor/scope.js";
import { op, type Tensor, zeros } from "../dist/engine/tensor/tensor.js";
import { denseWeights, weightShapes } from "../dist/model/architecture.js";
import { Decoder } from "../dist/model/decoder.js";
import { familyOf } from "../dist/model/families/families.js";
import { frozenType } from "../dist/model/hub/model.js";
import { mapAdapter, newAdapter } from "../dist/model/nn/lora.js";
import { ImageFeatures } from "../dist/model/vision/image-features.js";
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
  /** Whether freed memory goes back to the system, as it does in a process that is near its budget. */
  isTight?: boolean;
  /** If this is set, the pass is the vision tower's over one image, and not the language model's over the tree. */
  tower?: "frozen" | "recomputed" | "stored";
}

export interface PassOutcome {
  seconds: number;
  grownBytes: number;
  estimatedBytes: number;
}

const MOST_TOKENS = 4096;
const { config, lengths, enough, recompute, isTight, tower }: PassCase = JSON.parse(process.argv[2] ?? "");
const engine = await startEngine({ device: "cpu", threads: 1, dtype: "auto" }, silent);
const architecture = familyOf(config, "The config")(config, "The config", { processor: {} });
const owner = new Owner();

/** Drawing is slow, so the weights of one shape are copies. */
const drawn = new Map<string, Tensor>();
function randomWeight(shape: readonly number[]): Tensor {
  const dtype = frozenType(engine, { dtype: "bfloat16", shape: [...shape] });
  const bound = 1 / Math.sqrt(shape.at(-1) ?? 1);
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
const linears = [...architecture.modules.linears, ...(architecture.vision?.modules.linears ?? [])];
const adapted = new Map(linears.filter(([name]) => !architecture.onRequest?.test(name)));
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

const estimates = new Estimates(engine, architecture);
const batches = randomTree(lengths);

/** Each of the two passes returns the plan's estimate for it. */
function treePass(): number {
  train(batches);
  return largest(
    batches.map((batch) => estimates.pass(sizeOf(engine, batch, options.trunkTokens), MOST_TOKENS, RANK, recompute)),
  );
}

async function towerPass(mode: NonNullable<PassCase["tower"]>): Promise<number> {
  const picture = { width: 1024, height: 512, data: new Uint8Array(3 * 1024 * 512).fill(100) };
  const plan = must(architecture.vision).plan(picture, {});
  const pictures = new Map(plan.cut(picture).map((view, i) => [String(i), view]));
  const views = plan.views.map(({ count }, i) => ({
    key: String(i),
    start: 0,
    count,
    load: async () => [...pictures],
  }));
  using images = new ImageFeatures(mode === "frozen" ? undefined : model);
  const features = await images.compute(model, views);
  if (mode !== "frozen") for (const { key } of views) scope(() => features(key).sum().backward());
  await images.backward(new Set(pictures.keys()), () => mode === "recomputed");
  return estimates.tower(largest(views.map(({ count }) => count)), mode);
}

// The plan counts the libraries' code and the adapter's gradients elsewhere, so a small pass brings them in first.
train(randomTree([2, 2, 1]));
bridge().releaseMemory();
if (isTight) bridge().setResidentLimit(0);
const [before, start] = [process.memoryUsage.rss(), performance.now()];
const estimatedBytes = tower ? await towerPass(tower) : treePass();
const outcome: PassOutcome = {
  seconds: (performance.now() - start) / 1000,
  grownBytes: process.resourceUsage().maxRSS * 1024 - before,
  estimatedBytes,
};
console.log(JSON.stringify(outcome));
