/** A mixture of experts: each token goes through the few MLPs that a router scores highest. */
import { scope } from "../../engine/tensor/scope.js";
import { concat, op, ops, type Tensor, tensor } from "../../engine/tensor/tensor.js";
import { must } from "../../util/errors.js";
import { range } from "../../util/numbers.js";
import type { Activations, Sublayer } from "./block.js";
import { gatedMlp, type MlpSizes } from "./mlp.js";
import type { Modules } from "./modules.js";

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

export function routedExperts(modules: Modules, sizes: ExpertSizes): Sublayer {
  const { hiddenSize, experts, active, normalises } = sizes;
  const router = modules.linear("gate", hiddenSize, experts);
  const mlps = range(experts).map((i) => gatedMlp(modules.at(`experts.${i}`), sizes));
  const saved = (by: keyof Activations): number => 2 * experts + active * (must(mlps[0]).activations[by] + hiddenSize);
  return {
    cacheStates: [],
    inputs: [],
    activations: { kernels: saved("kernels"), stock: saved("stock") },
    temporaries: 2 * active * hiddenSize,
    isDynamic: true,
    forward(pass, x, onto) {
      const [scores, chosen] = ops("topk", op("softmax.int", router(pass, x), -1, "float32"), active) as [
        Tensor,
        Tensor,
      ];
      const routingWeights = normalises ? scores.div(scores.sum(1).reshape(-1, 1)) : scores;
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
      const mixed = byToken
        .reshape(-1, active, hiddenSize)
        .mul(routingWeights.to(x.dtype).reshape(-1, active, 1))
        .sum(1);
      return onto ? onto.add(mixed) : mixed;
    },
  };
}
