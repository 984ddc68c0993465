/** Writes the `vllm serve` command that fits a run, for the messages about its server. */
import type { Repository } from "../../model/hub/repository.js";

/** The only values that --max-lora-rank takes. */
export const LORA_RANKS = [1, 8, 16, 32, 64, 128, 256, 320, 512];

/** What a run needs of its server. */
export interface ServerNeeds {
  repository: Pick<Repository, "id" | "commit">;
  /** The adapter's rank, if the run has an adapter. */
  loraRank?: number;
  /** How many steps' adapters sample at once. With a lower --max-loras, they take turns. */
  adapters?: number;
  /** Whether the adapter covers the model's head, which vLLM leaves out unless it has a flag. */
  adaptsHead?: boolean;
  /** Set for a vision model. `adaptsTower` is whether the adapter covers its tower or its merger. */
  vision?: { processorKwargs?: object; adaptsTower: boolean };
  /** Whether log-probabilities must be from before or after temperature and truncation. Absent if either will do. */
  logprobs?: "raw" | "processed";
}

export const shellWord = (word: string): string =>
  /^[\w./:@-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

export function serveCommand(
  { repository, loraRank, adapters = 1, adaptsHead, vision, logprobs = "processed" }: ServerNeeds,
  url: string,
): string {
  const { hostname, port } = new URL(url);
  // vLLM listens on every interface by default, and anyone who reaches it can load adapters into it.
  const isLocal = /^(localhost|127\.[\d.]+|\[::1\])$/.test(hostname);
  return [
    loraRank && "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1",
    `vllm serve ${shellWord(repository.id)}`,
    repository.commit && `--revision ${shellWord(repository.commit)}`,
    port && `--port ${port}`,
    loraRank && `--enable-lora --max-lora-rank ${LORA_RANKS.find((rank) => rank >= loraRank) ?? loraRank}`,
    adapters > 1 && `--max-loras ${adapters}`,
    adaptsHead && "--enable-lora-embedding-modules",
    vision && "--enable-scale-out",
    vision?.processorKwargs && `--mm-processor-kwargs ${shellWord(JSON.stringify(vision.processorKwargs))}`,
    `--logprobs-mode ${logprobs}_logprobs --generation-config vllm`,
    isLocal && `--host ${hostname.replace(/[[\]]/g, "")}`,
  ]
    .filter(Boolean)
    .join(" ");
}
