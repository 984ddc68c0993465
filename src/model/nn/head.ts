/** The output head. Log-probabilities are taken a chunk of tokens at a time, so whole logits never exist. */

import type { Engine } from "../../engine/runtime/engine.js";
import { noGrad, scope } from "../../engine/tensor/scope.js";
import { concat, op, type Tensor } from "../../engine/tensor/tensor.js";
import { range } from "../../util/numbers.js";
import { type LowRank, linear } from "./layers.js";

export function chunkTokens(engine: Engine): number {
  return engine.device === "cpu" ? 128 : 1024;
}

/** Log-probabilities, and a gradient at the hidden states that they came from. */
type Differentiated = Record<"logProbs" | "gradient", Tensor>;

export class Head {
  constructor(
    private readonly engine: Engine,
    private readonly weight: Tensor,
    private readonly temperature: number,
    private readonly lora?: LowRank,
    private readonly cap?: number,
  ) {}

  /** hidden·weightᵀ in fp32, since bf16 would round a logit near 20 to a multiple of 0.125. */
  private product(hidden: Tensor): Tensor {
    const { engine, weight } = this;
    if (!engine.wideProduct) return linear(engine, hidden.to("float32"), weight);
    return op("mm.dtype", hidden.detach(), weight.detach().to(hidden.dtype).permute(1, 0), "float32");
  }

  /** log-softmax(logits / temperature), [T, V]: the one definition that sampler, policy and reference share. */
  distribution(hidden: Tensor, product?: Tensor): Tensor {
    const { engine, lora, cap, temperature } = this;
    return scope(() => {
      let logits = product ?? this.product(hidden);
      if (lora) {
        const update = linear(engine, linear(engine, hidden.to("float32"), lora.a), lora.b);
        logits = op("add.Tensor", logits, update, lora.scale);
      }
      if (cap) logits = op("tanh", logits.div(cap)).mul(cap);
      return op("log_softmax.int", temperature === 1 ? logits : logits.div(temperature), -1);
    });
  }

  /** Runs `work` on each chunk of tokens. It is given `cut`, which selects that chunk's rows of any tensor. */
  eachChunk<T>(hidden: Tensor, work: (cut: (x: Tensor) => Tensor) => T): T[] {
    const [tokens, size] = [hidden.size(0), chunkTokens(this.engine)];
    return range(Math.ceil(tokens / size)).map((chunk) =>
      scope(() => work((x) => x.narrow(0, chunk * size, Math.min(size, tokens - chunk * size)))),
    );
  }

  private chosen(hidden: Tensor, tokens: Tensor, product?: Tensor): Tensor {
    const { engine, weight, lora, cap, temperature } = this;
    if (engine.kernels && !lora) return op("grpo_ma::chosen_log_probs", hidden, weight, tokens, 1 / temperature, cap);
    return this.distribution(hidden, product).gather(tokens.reshape(-1, 1)).reshape(-1);
  }

  /** The log-probability of each token after its hidden state, [T], with no gradient. */
  logProbs(hidden: Tensor, tokens: Tensor): Tensor {
    return noGrad(() => concat(this.eachChunk(hidden, (cut) => this.chosen(cut(hidden), cut(tokens)))));
  }

  /** Differentiates `total` of the log-probabilities, from logits that are computed once. */
  private differentiate(hidden: Tensor, tokens: Tensor, total: (logProbs: Tensor) => Tensor): Differentiated {
    const [input, { engine, weight }] = [hidden.leaf(), this];
    // The product with an fp32 result has no derivative, so autograd stops there and the rest is done by hand.
    const product = engine.wideProduct ? this.product(input).leaf() : undefined;
    const logProbs = this.chosen(input, tokens, product);
    total(logProbs).backward();
    if (product) {
      const slopes = product.grad().to(hidden.dtype);
      input.backward(op("matmul", slopes, weight.detach().to(hidden.dtype)));
      if (weight.requiresGrad) weight.backward(op("matmul", slopes.permute(1, 0), hidden.detach()).to(weight.dtype));
    }
    return { logProbs: logProbs.detach(), gradient: input.grad() };
  }

  /** Differentiates the sum of the log-probabilities, with each token's weighted by `upstream` if that is given. */
  private differentiateChunks(hidden: Tensor, tokens: Tensor, upstream?: Tensor): Differentiated {
    const chunks = this.eachChunk(hidden, (cut) =>
      this.differentiate(cut(hidden), cut(tokens), (own) => (upstream ? own.mul(cut(upstream)) : own).sum()),
    );
    const joined = (part: keyof Differentiated): Tensor => concat(chunks.map((chunk) => chunk[part]));
    return { logProbs: joined("logProbs"), gradient: joined("gradient") };
  }

  /** Differentiates `loss` of the log-probabilities, and returns its gradient at `hidden`. */
  backward(hidden: Tensor, tokens: Tensor, loss: (logProbs: Tensor) => Tensor): Tensor {
    const { engine, weight, lora } = this;
    const lossGradient = (logProbs: Tensor): Tensor => {
      const leaf = logProbs.leaf();
      loss(leaf).backward();
      return leaf.grad();
    };
    return scope(() => {
      if (!weight.requiresGrad && !lora?.a.requiresGrad) {
        // A token's log-probability depends on one row of `hidden`, so that row's gradient can be scaled afterwards.
        const { logProbs, gradient } = this.differentiateChunks(hidden, tokens);
        return gradient.mul(lossGradient(logProbs).reshape(-1, 1)).to(hidden.dtype);
      }
      if (hidden.size(0) <= chunkTokens(engine)) return this.differentiate(hidden, tokens, loss).gradient;
      // A trained head's own gradient needs the loss's gradient first, so several chunks must be computed twice.
      return this.differentiateChunks(hidden, tokens, lossGradient(this.logProbs(hidden, tokens))).gradient;
    });
  }
}
