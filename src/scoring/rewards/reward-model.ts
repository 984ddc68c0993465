/** A sequence-classification model as a reward: as in TRL, its first logit for the whole conversation. */

import type { MachineSettings } from "../../config/schema.js";
import { startEngine } from "../../engine/runtime/engine.js";
import { noGrad, Owner } from "../../engine/tensor/scope.js";
import type { Tensor } from "../../engine/tensor/tensor.js";
import { type Chat, openChat } from "../../model/chat/chat.js";
import { Decoder } from "../../model/decoder.js";
import { findWeights, frozenBytes, listWeights, loadWeights, openModel } from "../../model/hub/model.js";
import { readTensor } from "../../model/hub/safetensors.js";
import { TokenTrie } from "../../model/nn/layout.js";
import { must, UserError } from "../../util/errors.js";
import type { Notify } from "../../util/events.js";
import { nextTurn } from "../../util/turns.js";
import { DEFAULT_SECTIONS, tagsOf } from "../sections.js";
import type { Response } from "./call.js";

const SCORE = "score.weight";
/** A pass takes no further conversation once it has so many tokens. */
const PASS_TOKENS = 1024;

export class RewardModel implements Disposable {
  private constructor(
    private readonly model: Decoder,
    /** The first label's row of the score layer, [1, D]. */
    private readonly direction: Tensor,
    private readonly chat: Chat,
    private readonly padId: unknown,
    private readonly owner: Owner,
    /** Of its weights. */
    readonly bytes: number,
  ) {}

  static async open(id: string, machine: MachineSettings, notify: Notify): Promise<RewardModel> {
    const files = await openModel(id, undefined, notify);
    const { config, repository } = files;
    if (![config.architectures].flat().some((name) => String(name).endsWith("ForSequenceClassification"))) {
      throw new UserError("it is not a sequence-classification model");
    }
    const chat = openChat(files, tagsOf(DEFAULT_SECTIONS));
    const listed = await listWeights(repository);
    const score = listed.find(([name]) => name === SCORE)?.[1];
    if (score?.shape[1] !== files.architecture.hiddenSize)
      throw new UserError(`it has no ${SCORE} of the model's width`);
    // It has no head for tokens, as if that were tied.
    const architecture = { ...files.architecture, head: files.architecture.embedding };
    const stored = await findWeights({ ...files, architecture, listed: listed.filter(([name]) => name !== SCORE) });
    // A GPU's fast paths are proved for the policy's architecture only.
    const { device, dtype, kernels, memoryBudget } = await startEngine(machine, notify);
    const [engine, owner] = [{ device, dtype, kernels, memoryBudget }, new Owner()];
    const [weights, direction] = owner.keep(
      () => [loadWeights(engine, stored), readTensor(SCORE, score, "float32", device).narrow(0, 0, 1)] as const,
    );
    const model = new Decoder(engine, architecture, weights);
    return new RewardModel(model, direction, chat, config.pad_token_id, owner, frozenBytes(engine, stored));
  }

  /** Up to the last token that is not padding, which is the one that Transformers reads. */
  private tokensOf({ sample, source }: Response): number[] {
    const { chat } = this;
    const tokens = chat.transcript(sample.messages);
    if (tokens.length > chat.contextLength) {
      throw new Error(
        `${source.place} has ${tokens.length} tokens with its response, over the model's ${chat.contextLength}`,
      );
    }
    return tokens.slice(
      0,
      1 +
        Math.max(
          0,
          tokens.findLastIndex((token) => token !== this.padId),
        ),
    );
  }

  /** Conversations in one pass share their common opening, so a prompt is read once. */
  async score(responses: readonly Response[], signal: AbortSignal): Promise<number[]> {
    const scores: number[] = [];
    while (scores.length < responses.length) {
      const trie = new TokenTrie();
      const ends = [];
      while (trie.size < PASS_TOKENS && scores.length + ends.length < responses.length) {
        ends.push(must(trie.add(this.tokensOf(must(responses[scores.length + ends.length]))).at(-1)));
      }
      const [layout, rows] = [trie.layout(), ends.map(({ index }) => index)];
      scores.push(...noGrad(() => this.model.hidden(layout, rows).to("float32").mul(this.direction).sum(-1).numbers()));
      await nextTurn(signal);
    }
    return scores;
  }

  [Symbol.dispose](): void {
    this.owner[Symbol.dispose]();
  }
}
