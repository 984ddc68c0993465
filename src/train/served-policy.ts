/** The policy on a vLLM server. Whenever the weights have changed, the next sample first sends the adapter. */
import { randomUUID } from "node:crypto";
import { rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { resolve } from "node:path";
import type { SamplingSettings, Settings } from "../config/schema.js";
import type { Ranks } from "../engine/distributed/ranks.js";
import { writeAdapter } from "../model/hub/adapter.js";
import type { ModelFiles } from "../model/hub/model.js";
import type { Metrics } from "../objective/diagnostics.js";
import { MEAN_GAP } from "../objective/mismatch.js";
import type { Learner } from "../policy/learner.js";
import { LORA_RANKS, type ServerNeeds } from "../rollout/vllm/serve-command.js";
import { NO_IMAGES, refuseStrata } from "../rollout/vllm/vllm-sampler.js";
import { type ServedAdapter, VllmServer } from "../rollout/vllm/vllm-server.js";
import { blameAsync, must, UserError } from "../util/errors.js";
import { type Notify, silent } from "../util/events.js";
import { cachedFolder } from "../util/folders.js";
import { largest } from "../util/numbers.js";

/** In nats a token. Rounding to bf16 gives a few hundredths. */
const SUSPICIOUS_GAP = 0.15;

interface ServingInputs {
  settings: Settings<"train">;
  stored: { files: ModelFiles };
  lora: { rank: number } | undefined;
  prompts: { largestView: number };
  notify: Notify;
  signal?: AbortSignal;
}

/** Ours have temperature and no truncation. The server's have both or neither, and at the defaults those are the same. */
function logprobsFor({ temperature, topK, topP }: SamplingSettings): ServerNeeds["logprobs"] {
  if (topK === 0 && topP === 1) return temperature === 1 ? undefined : "processed";
  if (temperature === 1) return "raw";
  throw new UserError(
    "With --top-k or --top-p and a --temperature other than 1, vLLM's log-probabilities are not those that importance " +
      "weights need. Leave one of them out, or pass --no-vllm-importance-sampling-correction.",
  );
}

function needsOf({ settings, stored, lora, prompts }: ServingInputs): ServerNeeds {
  if (!lora) throw new UserError("--use-vllm sends the server a LoRA adapter, so it does not take --no-use-peft.");
  if (lora.rank > largest(LORA_RANKS)) throw new UserError(`vLLM takes a --lora-r of at most ${largest(LORA_RANKS)}.`);
  if (prompts.largestView > 0) throw new UserError(NO_IMAGES);
  refuseStrata(settings);
  if ((settings.vllmImportanceSamplingClipMin ?? 0) >= (settings.vllmImportanceSamplingClipMax ?? Infinity)) {
    throw new UserError("--vllm-importance-sampling-clip-min must be below --vllm-importance-sampling-clip-max.");
  }
  const logprobs = settings.vllmImportanceSamplingCorrection ? logprobsFor(settings) : undefined;
  return { repository: stored.files.repository, loraRank: lora.rank, logprobs };
}

export class ServedPolicy implements Disposable {
  readonly server: VllmServer;
  private run: string = randomUUID();
  private written?: string;
  private hasWarned = false;

  constructor(private readonly inputs: ServingInputs) {
    this.server = new VllmServer(inputs.settings, needsOf(inputs), inputs.notify);
  }

  /** Ranks hold the same weights, and under one name the server batches their requests together. */
  async shareName(ranks: Ranks): Promise<void> {
    this.run = must((await ranks.gather(this.run))[0]);
  }

  /** The first rank to need it writes it. By then every rank has done with the one before, since an update joins them. */
  async adapterOf({ policy, optimizer }: Learner): Promise<ServedAdapter> {
    const { settings, stored } = this.inputs;
    const name = `grpo-ma-${this.run}-${optimizer.updates}`;
    const path = resolve(settings.vllmAdapterFolder ?? tmpdir(), name);
    if (path !== this.written) this.removeWritten();
    await blameAsync("Cannot write the adapter for vLLM in --vllm-adapter-folder", () =>
      cachedFolder(path, silent, async (folder) => writeAdapter(folder, must(policy.adapter), stored.files, 0)),
    );
    this.written = path;
    return { name, path };
  }

  /** Warns once if a step's samples cannot have come from this model. */
  watch({ [MEAN_GAP]: gap = 0 }: Metrics): void {
    if (this.hasWarned || !(gap > SUSPICIOUS_GAP)) return;
    this.hasWarned = true;
    const fault =
      `gives log-probabilities that are ${gap.toPrecision(2)} a token from the trainer's, so the run may learn little. ` +
      "It may be running another model, revision or quantisation";
    this.inputs.notify({ type: "warning", message: this.server.client.advice(fault) });
  }

  private removeWritten(): void {
    if (this.written) rmSync(this.written, { recursive: true, force: true });
  }

  [Symbol.dispose](): void {
    this.server[Symbol.dispose]();
    this.removeWritten();
  }
}
