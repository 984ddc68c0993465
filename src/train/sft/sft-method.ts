/** Supervised fine-tuning: trees of one written branch, and the mean cross-entropy over a step's response tokens. */
import type { Settings } from "../../config/schema.js";
import type { TargetSequence } from "../../objective/terms.js";
import { must } from "../../util/errors.js";
import type { JsonObject } from "../../util/files.js";
import { range, sum } from "../../util/numbers.js";
import type { Method, StepRecord } from "../method.js";
import { DataOrder } from "../schedule.js";
import type { Session } from "../session.js";
import type { Demonstrations } from "./demonstrations.js";

export class Sft implements Method {
  private readonly order: DataOrder<number>;
  private tokens: number;

  constructor(
    private readonly demonstrations: Demonstrations,
    private readonly settings: Settings<"sft">,
    private readonly session: Session,
    progress?: JsonObject,
  ) {
    this.order = new DataOrder(range(demonstrations.count), settings.seed);
    this.tokens = Number(progress?.tokens ?? 0);
  }

  progress(): JsonObject {
    return { tokens: this.tokens };
  }

  async step(step: number): Promise<StepRecord> {
    const { ranks, policy, optimizer } = this.session;
    const size = this.settings.promptsPerStep;
    const trees: TargetSequence[][] = [];
    for (const [i, { item }] of this.order.take((step - 1) * size, size).entries()) {
      if (i % ranks.size === ranks.rank) trees.push([await this.demonstrations.at(item)]);
    }
    const targets = sum(await ranks.gather(sum(trees.map(([sequence]) => must(sequence).positions.length))));
    const own = await policy.backward(step, trees, 1, (logProbs) => {
      const loss = logProbs.sum().div(-targets);
      return { loss, tally: loss.item() };
    });
    const all = await ranks.gather(own);
    const update = await optimizer.step(step);

    this.tokens += sum(all.map((part) => part.tokens));
    const [loss, epoch] = [sum(all.flatMap((part) => part.tallies)), (step * size) / this.demonstrations.count];
    return { metrics: { loss, epoch, num_tokens: this.tokens, ...update } };
  }
}
