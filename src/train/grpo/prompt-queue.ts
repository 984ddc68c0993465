import type { SampleRequest } from "../../rollout/sampler.js";
import type { Prompts } from "../../setup/encode.js";
import { range } from "../../util/numbers.js";
import { DataOrder } from "../schedule.js";

/** `position` is the prompt's among the run's prompts. */
export type QueuedPrompt = SampleRequest & { position: number };

/** The run's prompts, in the order in which training takes them. */
export class PromptQueue {
  private readonly order: DataOrder<number>;

  /** `drawn` is how many the run has taken so far. */
  constructor(
    private readonly prompts: Prompts,
    private readonly seed: number,
    public drawn = 0,
  ) {
    this.order = new DataOrder(range(prompts.count), seed);
  }

  take(step: number, count: number): QueuedPrompt[] {
    this.drawn += count;
    return this.order.take(this.drawn - count, count).map(({ item, epoch }) => {
      const prompt = this.prompts.at(item);
      return { ...prompt, key: ["sample", this.seed, step, prompt.index, epoch], position: item };
    });
  }
}
