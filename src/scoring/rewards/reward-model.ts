/** A sequence-classification model as a reward. As in TRL, the value is its first logit for the whole conversation. */
import type { MachineSettings } from "../../config/schema.js";
import { startEngine } from "../../engine/runtime/engine.js";
import { noGrad, Owner } from "../../engine/tensor/scope.js";
import type { Tensor } from "../../engine/tensor/tensor.js";
import { type Chat, openChat } from "../../model/chat/chat.js";
import { Decoder } from "../../model/decoder.js";
import { ADAPTER_CONFIG } from "../../model/hub/adapter.js";
import { findWeights, listWeights, loadWeights, type ModelFiles, openModel } from "../../model/hub/model.js";
import { readTensor } from "../../model/hub/safetensors.js";
import { TokenTrie } from "../../model/nn/layout.js";
import { blameAsync, must, UserError } from "../../util/errors.js";
import { yieldToEventLoop } from "../../util/event-loop.js";
import type { Notify } from "../../util/events.js";
import { option, type Phrase, phrase } from "../../util/phrase.js";
import { DEFAULT_SECTIONS, tagsOf } from "../sections.js";
import type { Response } from "./call.js";

const SCORE = "score.weight";
/** A forward pass takes no further conversation once it has so many tokens. */
const PASS_TOKENS = 1024;

const notARewardModel = (id: string): Phrase =>
  phrase`${option("rewardFuncs")} ${id} has no :FUNCTION, and does not load as a reward model`;

interface Classifier {
  decoder: Decoder;
  /** The first label's row of the score layer, [1, D]. */
  direction: Tensor;
}

export class RewardModel implements Disposable {
  private readonly owner = new Owner();
  private classifier?: Promise<Classifier>;
  private isDisposed = false;

  private constructor(
    private readonly id: string,
    readonly files: ModelFiles,
    private readonly chat: Chat,
    private readonly machine: MachineSettings,
    private readonly notify: Notify,
  ) {}

  /** Reads only the model's small files, so that the memory plan can refuse it before its weights are downloaded. */
  static open(id: string, machine: MachineSettings, notify: Notify): Promise<RewardModel> {
    return blameAsync(notARewardModel(id), async () => {
      const files = await openModel(id, undefined, notify);
      if (![files.config.architectures].flat().some((name) => String(name).endsWith("ForSequenceClassification"))) {
        throw new UserError("it is not a sequence-classification model");
      }
      if (await files.repository.find(ADAPTER_CONFIG))
        throw new UserError("it holds an adapter. Merge that first, with PEFT's merge_and_unload()");
      // A classifier has no head for tokens, so it is loaded as if that head were tied to the embedding.
      const architecture = { ...files.architecture, head: files.architecture.embedding };
      const chat = openChat(files, tagsOf(DEFAULT_SECTIONS));
      return new RewardModel(id, { ...files, architecture }, chat, machine, notify);
    });
  }

  /** Loads the weights, once. */
  load(): Promise<Classifier> {
    this.classifier ??= blameAsync(notARewardModel(this.id), () => this.readWeights());
    return this.classifier;
  }

  private async readWeights(): Promise<Classifier> {
    const { architecture, repository } = this.files;
    const listed = await listWeights(repository);
    const score = listed.find(([name]) => name === SCORE)?.[1];
    if (score?.shape[1] !== architecture.hiddenSize) throw new UserError(`it has no ${SCORE} of the model's width`);
    const stored = await findWeights({ ...this.files, listed: listed.filter(([name]) => name !== SCORE) });
    // A GPU's fast paths are left out, since they are proved for the policy's architecture only.
    const { device, dtype, kernels, memoryBudget } = await startEngine(this.machine, this.notify);
    if (this.isDisposed) throw new Error("the run has ended");
    const engine = { device, dtype, kernels, memoryBudget };
    const [weights, direction] = this.owner.keep(
      () => [loadWeights(engine, stored), readTensor(SCORE, score, "float32", device).narrow(0, 0, 1)] as const,
    );
    return { decoder: new Decoder(engine, architecture, weights), direction };
  }

  /** The conversation's tokens, up to the last one that is not padding. Transformers reads the logit of that one. */
  private tokensOf({ sample, source }: Response): number[] {
    const { chat } = this;
    const tokens = chat.transcript(sample.messages);
    if (tokens.length > chat.contextLength) {
      throw new Error(
        `${source.place} has ${tokens.length} tokens with its response, over the model's ${chat.contextLength}`,
      );
    }
    const last = tokens.findLastIndex((token) => token !== this.files.config.pad_token_id);
    return tokens.slice(0, 1 + Math.max(0, last));
  }

  /** Conversations in one pass share their common opening, so a prompt is read once. */
  async score(responses: readonly Response[], signal: AbortSignal): Promise<number[]> {
    const { decoder, direction } = await this.load();
    signal.throwIfAborted();
    const scores: number[] = [];
    while (scores.length < responses.length) {
      const trie = new TokenTrie();
      const ends = [];
      while (trie.size < PASS_TOKENS && scores.length + ends.length < responses.length) {
        ends.push(must(trie.add(this.tokensOf(must(responses[scores.length + ends.length]))).at(-1)));
      }
      const [layout, rows] = [trie.layout(), ends.map(({ index }) => index)];
      scores.push(...noGrad(() => decoder.hidden(layout, rows).to("float32").mul(direction).sum(-1).numbers()));
      await yieldToEventLoop(signal);
    }
    return scores;
  }

  [Symbol.dispose](): void {
    this.isDisposed = true;
    this.owner[Symbol.dispose]();
  }
}
