/**
 * A GPU's fast paths prove themselves at start-up. Each is compared with the plain path on a tiny random model that
 * has the real one's heads, and gives way if it differs or throws.
 */

import { FAST_PATHS } from "../config/settings/machine-settings.js";
import type { Engine, FastPaths } from "../engine/runtime/engine.js";
import { Owner, scope } from "../engine/tensor/scope.js";
import { zeros } from "../engine/tensor/tensor.js";
import type { Architecture } from "../model/architecture.js";
import { Decoder } from "../model/decoder.js";
import { takesFlash } from "../model/nn/attention/flash-attention.js";
import { mapAdapter } from "../model/nn/lora.js";
import { type RandomShape, randomModel } from "../model/random-model.js";
import { type Term, termsOf } from "../objective/terms.js";
import { CallQueue } from "../rollout/local-sampler.js";
import { paths, type Tree } from "../rollout/tree.js";
import { must, phraseOf, UserError } from "../util/errors.js";
import type { Notify } from "../util/events.js";
import { warning } from "../util/events.js";
import { mean, range, sum } from "../util/numbers.js";
import { option, phrase } from "../util/phrase.js";
import { microBatches } from "./micro-batches.js";
import { backwardPass } from "./passes.js";

/** In bf16, two correct paths differ by about 0.015 in both measures. A mask that is not causal gives 0.14 and 0.37. */
const TOLERANCE = { logProbs: 0.05, gradient: 0.1 };
const NAMES = { wideProduct: "fp32 logits from a bf16 product", flash: "flash attention", graphs: "CUDA graphs" };
const PATHS = Object.keys(NAMES) as (keyof FastPaths)[];
const VOCABULARY = { tokenizer: { encode: () => [], decode: () => "" }, stopIds: [], bannedIds: [] };
/** The thoughts cross the end of a page, and the answers fork in the middle of one. */
const PROMPT_TOKENS = 250;
const WINDOW = 40;
const STAGES = [
  { branches: 2, limit: 12 },
  { branches: 2, limit: 6 },
];

/** Beside a tree that goes on alone, these answers take the batch into a second bucket of rows and back into the first. */
const WIDE_STAGES = [
  { branches: 2, limit: 2 },
  { branches: 12, limit: 5 },
];

function sample(model: Decoder): Promise<Tree[]> {
  const tokens = range(PROMPT_TOKENS).map((i) => (i * i) % model.architecture.vocabSize);
  const memory = { cachedTokens: 1e5, rows: 32, prefillTokens: 200 };
  const fail: Notify = (event) => {
    if (event.type === "warning") throw new Error(event.message);
  };
  const sampling = { temperature: 1, topK: 0, topP: 1 };
  const wide = { tokens: tokens.slice(0, 8), started: "", stages: WIDE_STAGES, key: ["wide"] };
  const requests = [{ tokens, started: "", stages: STAGES, key: ["proof"] }, ...(model.engine.graphs ? [wide] : [])];
  return new CallQueue({ model, chat: VOCABULARY, memory }).sample(requests, { sampling, notify: fail });
}

function train(
  { architecture, weights, adapter }: Decoder,
  engine: Engine,
  terms: Term[][],
): Record<keyof typeof TOLERANCE, number[]> {
  return scope(() => {
    const leaves = mapAdapter(must(adapter), (matrix) => matrix.leaf());
    const batch = must(microBatches(terms, { most: Infinity, enough: Infinity })[0]);
    let logProbs: number[] = [];
    backwardPass(
      new Decoder(engine, architecture, weights, leaves),
      batch,
      { temperature: 1, recompute: false },
      (values) => {
        logProbs = values.numbers();
        return values.sum();
      },
    );
    return { logProbs, gradient: Object.values(leaves.layers).flatMap(({ a }) => a.grad().numbers()) };
  });
}

/** Throws unless sampling and training on `fast` give what training on `plain` does. */
async function compare(fast: Engine, plain: Engine, heads: RandomShape): Promise<void> {
  using owner = new Owner();
  const model = randomModel(fast, heads, owner);
  const trees = await sample(model);
  const terms = termsOf(trees, { lossType: "grpo", maskTruncatedCompletions: false }, []);
  const [ours, wanted] = [train(model, fast, terms), train(model, plain, terms)];
  const sampled = trees.flatMap(paths).flatMap((path) => must(path.at(-1)).logprobs as number[]);
  const gapTo = (values: number[]): number =>
    mean(values.map((value, i) => Math.abs(value - must(wanted.logProbs[i]))));
  const norm = (values: number[]): number => Math.sqrt(sum(values.map((value) => value ** 2)));
  const gap = Math.max(gapTo(sampled), gapTo(ours.logProbs));
  const error = norm(ours.gradient.map((value, i) => value - must(wanted.gradient[i]))) / norm(wanted.gradient);
  if (!(gap < TOLERANCE.logProbs)) throw new Error(`log-probabilities are off by ${gap.toPrecision(2)}`);
  if (!(error < TOLERANCE.gradient)) throw new Error(`the gradient is off by ${error.toPrecision(2)} of its norm`);
}

/** After some faults, such as an illegal address, every later call to CUDA fails in this process. */
function stillWorks({ device }: Engine): boolean {
  try {
    return scope(() => zeros([1], "float32", device).add(1).item()) === 1;
  } catch {
    return false;
  }
}

/** Returns the engine with only those of its fast paths that pass their check for this architecture. */
export async function withProvenPaths(engine: Engine, architecture: Architecture, notify: Notify): Promise<Engine> {
  const keys = architecture.blocks.flatMap((block) => block.cacheStates).filter(({ per }) => per === "token");
  const [kvHeads = 1, headDim = 8] = keys[0]?.shape ?? [];
  const plain: Engine = { ...engine, wideProduct: undefined, flash: undefined, graphs: undefined };
  const fitsFlash = keys.every(({ shape }) => takesFlash(must(shape.at(-1))));
  const windows = new Set(architecture.blocks.map((block) => block.attentionPattern?.window && WINDOW));
  const shapes: RandomShape[] = Array.from(windows, (window) => ({ kvHeads, headDim, window }));
  const isRecurrent = architecture.blocks.some((block) => block.cacheStates.some(({ per }) => per === "branch"));
  let proven = plain;
  for (const name of PATHS) {
    // The plain path's shapes change with each token, so only flash attention can be recorded.
    if (!engine[name] || (name === "flash" && !fitsFlash) || (name === "graphs" && !proven.flash)) continue;
    const candidate = { ...proven, [name]: engine[name] };
    try {
      for (const shape of shapes) await compare(candidate, plain, shape);
      // Only a graph changes how a recurrent layer runs.
      if (name === "graphs" && isRecurrent) await compare(candidate, plain, { kvHeads, headDim, isRecurrent });
      proven = candidate;
    } catch (error) {
      if (!stillWorks(engine)) {
        const passed = PATHS.filter((path) => proven[path]).map((path) => FAST_PATHS[path]);
        throw new UserError(
          phrase`The check of ${NAMES[name]} has left the GPU unusable for this process: ${phraseOf(error)}. Start again with
              ${option("fastPaths", passed.join() || "none")}.`,
          { cause: error },
        );
      }
      const message = phrase`Going on without ${NAMES[name]}, which failed its check on this GPU: ${phraseOf(error)}`;
      notify(warning(message));
    }
  }
  return proven;
}
