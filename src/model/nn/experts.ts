/** A mixture of experts: each token goes through the few MLPs that a router scores highest. */
import { scope } from "../../engine/tensor/scope.js";
import { concat, op, ops, type Tensor, tensor } from "../../engine/tensor/tensor.js";
import { must } from "../../util/errors.js";
import { range } from "../../util/numbers.js";
import type { Activations, Block, Sublayer } from "./block.js";
import { gatedMlp, type MlpOptions, type MlpSizes } from "./mlp.js";
import type { Modules } from "./modules.js";
import type { Pass } from "./pass.js";

export interface ExpertSizes extends MlpSizes {
  experts: number;
  /** How many experts each token goes through. */
  active: number;
  /** Whether the routing weights of a token's experts are scaled to add up to 1. */
  normalises: boolean;
}

/** `chosen` lists `active` experts for each token. Returns, for each expert, the indices at which it appears there. */
function byExpert(chosen: readonly number[], experts: number): number[][] {
  const places: number[][] = range(experts).map(() => []);
  for (const [place, expert] of chosen.entries()) must(places[expert]).push(place);
  return places;
}

/** The experts that each token goes through, and the weight of each one's output. Both are [T, active]. */
export interface Routing {
  chosen: Tensor;
  weights: Tensor;
}

/** Routes each token by a router's logits, [T, experts]. */
export function topExperts(logits: Tensor, { active, normalises }: ExpertSizes): Routing {
  const [scores, chosen] = ops("topk", op("softmax.int", logits, -1, "float32"), active) as [Tensor, Tensor];
  return { chosen, weights: normalises ? scores.div(scores.sum(1).reshape(-1, 1)) : scores };
}

/** The experts' MLPs, for a family's own router to choose among. */
export function expertMlps(
  modules: Modules,
  sizes: ExpertSizes,
  options?: MlpOptions,
): Omit<Block, "forward"> & { mix(pass: Pass, x: Tensor, routing: Routing): Tensor } {
  const { hiddenSize, experts, active } = sizes;
  const mlps = range(experts).map((i) => gatedMlp(modules.at(`experts.${i}`), sizes, options));
  const saved = (by: keyof Activations): number => 2 * experts + active * (must(mlps[0]).activations[by] + hiddenSize);
  return {
    cacheStates: [],
    inputs: [],
    activations: { kernels: saved("kernels"), stock: saved("stock") },
    temporaries: 2 * active * hiddenSize,
    isDynamic: true,
    mix(pass, x, { chosen, weights }) {
      const places = byExpert(chosen.numbers(), experts);
      const usedExperts = range(experts).filter((expert) => must(places[expert]).length > 0);
      const sorted = places.flat();
      const unsorted = Array<number>(sorted.length);
      for (const [row, place] of sorted.entries()) unsorted[place] = row;
      const rows = tensor(
        [...sorted.map((place) => Math.floor(place / active)), ...unsorted],
        "int64",
        pass.engine.device,
      );
      const counts = usedExperts.map((expert) => must(places[expert]).length);
      const inputs = ops("split_with_sizes", x.indexSelect(rows.narrow(0, 0, sorted.length)), counts, 0);
      const outputs = usedExperts.map((expert, i) => scope(() => must(mlps[expert]).forward(pass, must(inputs[i]))));
      // The outputs are gathered and then summed, since a scatter-add has no fixed order on a GPU.
      const byToken = concat(outputs).indexSelect(rows.narrow(0, sorted.length, sorted.length));
      return byToken
        .reshape(-1, active, hiddenSize)
        .mul(weights.to(x.dtype).reshape(-1, active, 1))
        .sum(1);
    },
  };
}

/** Experts behind a router that is one linear layer. */
export function routedExperts(modules: Modules, sizes: ExpertSizes): Sublayer {
  const router = modules.linear("gate", sizes.hiddenSize, sizes.experts);
  const { mix, ...needs } = expertMlps(modules, sizes);
  return {
    ...needs,
    forward(pass, x, onto) {
      const mixed = mix(pass, x, topExperts(router(pass, x), sizes));
      return onto ? onto.add(mixed) : mixed;
    },
  };
}
