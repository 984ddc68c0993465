import type { Workload } from "../policy/memory/pass-size.js";
import { byTerm } from "../policy/micro-batches.js";
import type { TrainableModel } from "../setup/model.js";
import type { JsonObject } from "../util/files.js";
import { range, sum } from "../util/numbers.js";
import type { Trained } from "./auto-rate.js";
import type { Demonstrations } from "./demonstrations.js";
import type { Method, StepRecord } from "./method.js";
import { DataOrder, type Optimizer } from "./schedule.js";

export function sftWorkload({ longest }: Demonstrations): Workload {
  return { needsReference: false, pathTokens: longest, treeTokens: longest };
}

export class Sft implements Method {
  private readonly order: DataOrder<number>;
  private tokens: number;

  constructor(
    private readonly demonstrations: Demonstrations,
    private readonly settings: { seed: number; promptsPerStep: number },
    private readonly model: TrainableModel,
    private readonly optimizer: Optimizer,
    progress?: JsonObject,
  ) {
    this.order = new DataOrder(range(demonstrations.count), settings.seed);
    this.tokens = Number(progress?.tokens ?? 0);
  }

  progress(): JsonObject {
    return { tokens: this.tokens };
  }

  async step(step: number): Promise<StepRecord> {
    const { ranks, passes } = this.model;
    const size = this.settings.promptsPerStep;
    const trees: Trained[][] = [];
    for (const [i, { item }] of this.order.take((step - 1) * size, size).entries()) {
      trees.push(i % ranks.size === ranks.rank ? [{ ...(await this.demonstrations.at(item)) }] : []);
    }
    const targets = sum(await ranks.gather(sum(trees.flat().map(({ positions }) => positions.length))));
    const own = await passes.backward(step, trees, 1, (logProbs, batch) => {
      for (const [sequence, values] of byTerm(batch, logProbs.numbers())) sequence.current = values;
      const loss = logProbs.sum().div(-targets);
      return { loss, tally: loss.item() };
    });
    const all = await ranks.gather(own);
    const update = await this.optimizer.step(step, trees);

    this.tokens += sum(all.map((part) => part.tokens));
    const [loss, epoch] = [sum(all.flatMap((part) => part.tallies)), (step * size) / this.demonstrations.count];
    return { metrics: { loss, epoch, num_tokens: this.tokens, ...update } };
  }
}
