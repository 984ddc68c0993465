/** The output head. Log-probabilities are taken a chunk of tokens at a time, so whole logits never exist. */

import type { Engine } from "../../engine/runtime/engine.js";
import { noGrad, scope } from "../../engine/tensor/scope.js";
import { concat, op, type Tensor } from "../../engine/tensor/tensor.js";
import { range } from "../../util/numbers.js";
import { type LowRank, linear } from "./layers.js";

export function chunkTokens(engine: Engine): number {
  return engine.device === "cpu" ? 128 : 1024;
}

export class Head {
  constructor(
    private readonly engine: Engine,
    private readonly weight: Tensor,
    private readonly temperature: number,
    private readonly lora?: LowRank,
    private readonly cap?: number,
  ) {}

  /** Logits are fp32, since bf16 would round a logit near 20 to a multiple of 0.125. */
  private logits(hidden: Tensor): Tensor {
    const { engine, lora } = this;
    const logits = this.product(hidden);
    if (!lora) return logits;
    return op("add.Tensor", logits, linear(engine, linear(engine, hidden.to("float32"), lora.a), lora.b), lora.scale);
  }

  private product(hidden: Tensor): Tensor {
    const { engine, weight } = this;
    if (!engine.wideProduct) return linear(engine, hidden.to("float32"), weight);
    const exact = op("mm.dtype", hidden.detach(), weight.detach().to(hidden.dtype).permute(1, 0), "float32");
    if (!hidden.requiresGrad) return exact;
    // That operator has no derivative, so a rounded product, which adds exactly 0, carries the gradient.
    const rounded = linear(engine, hidden, weight);
    return exact.add(rounded.sub(rounded.detach()));
  }

  /** log-softmax(logits / temperature), [T, V]: the one definition that sampler, policy and reference share. */
  distribution(hidden: Tensor): Tensor {
    const [uncapped, { cap }] = [this.logits(hidden), this];
    const logits = cap ? op("tanh", uncapped.div(cap)).mul(cap) : uncapped;
    return op("log_softmax.int", this.temperature === 1 ? logits : logits.div(this.temperature), -1);
  }

  /** Runs `work` on each chunk of tokens. It is given `cut`, which selects that chunk's rows of any tensor. */
  eachChunk<T>(hidden: Tensor, work: (cut: (x: Tensor) => Tensor) => T): T[] {
    const [tokens, size] = [hidden.size(0), chunkTokens(this.engine)];
    return range(Math.ceil(tokens / size)).map((chunk) =>
      scope(() => work((x) => x.narrow(0, chunk * size, Math.min(size, tokens - chunk * size)))),
    );
  }

  private chosen(hidden: Tensor, tokens: Tensor): Tensor {
    const { engine, weight, lora, cap, temperature } = this;
    if (engine.kernels && !lora && !cap)
      return op("grpo_ma::chosen_log_probs", hidden, weight, tokens, 1 / temperature);
    return this.distribution(hidden).gather(tokens.reshape(-1, 1)).reshape(-1);
  }

  /** The log-probability of each token after its hidden state, [T], with no gradient. */
  logProbs(hidden: Tensor, tokens: Tensor): Tensor {
    return noGrad(() => concat(this.eachChunk(hidden, (cut) => this.chosen(cut(hidden), cut(tokens)))));
  }

  /**
   * Returns the log-probabilities and their gradient at `hidden`, with each token's weighted by `upstream` if that is
   * given.
   */
  private backwardInChunks(hidden: Tensor, tokens: Tensor, upstream?: Tensor): [Tensor, Tensor] {
    const chunks = this.eachChunk(hidden, (cut) => {
      const input = cut(hidden).leaf();
      const logProbs = this.chosen(input, cut(tokens));
      (upstream ? logProbs.mul(cut(upstream)) : logProbs).sum().backward();
      return { logProbs: logProbs.detach(), gradient: input.grad() };
    });
    return [concat(chunks.map((chunk) => chunk.logProbs)), concat(chunks.map((chunk) => chunk.gradient))];
  }

  /** Differentiates `loss` of the log-probabilities, and returns its gradient at `hidden`. */
  backward(hidden: Tensor, tokens: Tensor, loss: (logProbs: Tensor) => Tensor): Tensor {
    const lossGradient = (logProbs: Tensor): Tensor => {
      const leaf = logProbs.leaf();
      loss(leaf).backward();
      return leaf.grad();
    };
    return scope(() => {
      // A trained head's own gradient needs the loss's gradient first, so its chunks are computed twice.
      if (this.weight.requiresGrad || this.lora?.a.requiresGrad)
        return this.backwardInChunks(hidden, tokens, lossGradient(this.logProbs(hidden, tokens)))[1];
      // A token's log-probability depends on one row of `hidden`, so that row's gradient can be scaled afterwards.
      const [logProbs, unscaled] = this.backwardInChunks(hidden, tokens);
      return unscaled.mul(lossGradient(logProbs).reshape(-1, 1)).to(hidden.dtype);
    });
  }
}
