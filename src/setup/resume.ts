/** Whether a run may use its folder, and whether it may go on from what is there. */
import { inspect, isDeepStrictEqual } from "node:util";
import { flagName, given, resolveSettings, settingNames, storedSettings } from "../config/resolve.js";
import { newestCheckpoint } from "../run/checkpoints.js";
import type { RunConfig } from "../run/format.js";
import { RunFolder } from "../run/run-folder.js";
import { UserError } from "../util/errors.js";
import type { JsonObject } from "../util/files.js";

/** Settings that may differ on resuming: how far to go, how often to look, and what machine does the work. */
const FREE = new Set(
  `out resume maxSteps numTrainEpochs evalSteps saveSteps saveMinutes saveTotalLimit device dtype threads memoryGb microBatchTokens
  metricForBestModel greaterIsBetter rewardTimeout toolTimeout rewardConcurrency unsafeNoSandbox data evalData fromRun
  reportTo rankTimeout useVllm vllmServerBaseUrl vllmServerTimeout vllmAdapterFolder`.split(/\s+/),
);

/** The config of the run that `options` go on from; undefined for a new run. */
export function earlierRun(
  command: "train" | "sft",
  options: { out?: unknown; resume?: unknown },
): RunConfig | undefined {
  const { out } = options;
  if (typeof out !== "string" || new RunFolder(out).isUnused()) return undefined;
  const config = new RunFolder(out).config();
  if (!config)
    throw new UserError(`${out} already exists and is not a run folder. Choose another --out.`, { code: "OUT_EXISTS" });
  if (!options.resume)
    throw new UserError(`${out} already holds a run. Pass --resume, or choose another --out.`, { code: "OUT_EXISTS" });
  if (config.command !== command)
    throw new UserError(`${out} was made by ${config.command}, so ${command} cannot resume it.`, {
      code: "CANNOT_RESUME",
    });
  return config;
}

/** A run that ended before its first step starts afresh, but a bare `--resume` still takes its settings. */
export function unstartedRun(command: "train" | "sft", options: JsonObject): RunConfig | undefined {
  const { out, resume, model } = options;
  const config = typeof out === "string" && resume && model === undefined ? new RunFolder(out).config() : undefined;
  return config?.command === command ? config : undefined;
}

/** What is not given again stays as it was, but a stored file cannot switch the sandbox off. */
export function withEarlier(options: JsonObject, earlier: RunConfig): JsonObject {
  const maxSteps = options.numTrainEpochs === undefined ? earlier.maxSteps : undefined;
  return { ...given({ ...storedSettings(earlier), maxSteps, unsafeNoSandbox: undefined }), ...given(options) };
}

export function checkSameRun(earlier: RunConfig, now: RunConfig, out: string): void {
  const refuse = (difference: string): never => {
    const route = newestCheckpoint(out) ? ` To train its weights further in a new run, pass --model ${out} too.` : "";
    throw new UserError(`Cannot resume ${out}: ${difference}. Put that back, or choose another --out.${route}`, {
      code: "CANNOT_RESUME",
    });
  };
  const before: JsonObject = resolveSettings(earlier.command, storedSettings(earlier));
  for (const key of settingNames(now.command)) {
    if (FREE.has(key) || isDeepStrictEqual(before[key], now[key])) continue;
    refuse(`${flagName(key)} was ${inspect(before[key])} and is now ${inspect(now[key])}`);
  }
  for (const key of ["data", "evalData", "fromRun"] as const) {
    if (earlier.digests[key] !== now.digests[key]) refuse(`the rows of ${flagName(key)} have changed`);
  }
}

/** What differs from machine to machine. */
const LOCAL = new Set(
  `out model adapter task data evalData fromRun rewardFuncs tools urdfs device threads memoryGb microBatchTokens digests
  startedAt origins vllmServerBaseUrl vllmAdapterFolder`.split(/\s+/),
);

/** What every rank must have alike, by its name in a message. */
export function sharedIdentity(config: RunConfig): JsonObject {
  const settings = Object.entries(config)
    .filter(([key]) => !LOCAL.has(key))
    .map(([key, value]) => [flagName(key), value]);
  const digests = Object.entries(config.digests).map(([key, value]) => [`the rows of ${flagName(key)}`, value]);
  return Object.fromEntries([...settings, ...digests]);
}
