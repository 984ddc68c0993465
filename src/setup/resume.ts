/** Whether a run may go on from what its folder holds, and what all of its ranks must have alike. */

import { isAbsolute } from "node:path";
import { inspect, isDeepStrictEqual } from "node:util";
import { parseSettings, rulesFor, settingNames, storedSettings } from "../config/options.js";
import { newestCheckpoint } from "../run/checkpoints.js";
import type { RunConfig } from "../run/format.js";
import { isPresent } from "../run/relocate.js";
import { UserError } from "../util/errors.js";
import type { JsonObject } from "../util/files.js";
import { option, phrase, type Wording } from "../util/phrase.js";

/** The settings whose rows have a digest in the run's config. */
const DIGESTED = ["data", "evalData", "fromRun", "predictions"] as const;

/** A file that is no longer where the run had it may be named in its new place. Checksums then show if it is the same. */
function hasMoved(before: unknown): boolean {
  return [before].flat().some((path) => typeof path === "string" && isAbsolute(path) && !isPresent(path));
}

export function cannotResume(out: string, difference: Wording): UserError {
  const onward = newestCheckpoint(out)
    ? phrase` To train its weights further in a new run, pass ${option("model", out)} too.`
    : "";
  return new UserError(
    phrase`Cannot resume ${out}: ${difference}. Put that back, or choose another ${option("out")}.${onward}`,
    {
      code: "CANNOT_RESUME",
    },
  );
}

/** Refuses a run whose settings, rows or starting weights differ from those that it began with. */
export function checkSameRun(earlier: RunConfig, now: RunConfig, out: string): void {
  const before: JsonObject = parseSettings(earlier.command, storedSettings(earlier));
  for (const key of settingNames(now.command)) {
    const { mayChange, isPath } = rulesFor(now.command, key);
    if (mayChange || isDeepStrictEqual(before[key], now[key]) || (isPath && now[key] && hasMoved(before[key])))
      continue;
    throw cannotResume(out, phrase`${option(key)} was ${inspect(before[key])} and is now ${inspect(now[key])}`);
  }
  for (const key of DIGESTED) {
    if (earlier.digests[key] !== now.digests[key])
      throw cannotResume(out, phrase`the rows of ${option(key)} have changed`);
  }
  if (earlier.origins.weights && earlier.origins.weights !== now.origins.weights && newestCheckpoint(out)) {
    throw cannotResume(out, `the weights of ${now.model} have changed`);
  }
}

/** What every rank must have alike, each part with its name in a message. */
export function sharedByRanks(config: RunConfig): [Wording, unknown][] {
  const keys = settingNames(config.command).filter((key) => !rulesFor(config.command, key).perRank);
  return [
    ...keys.map((key): [Wording, unknown] => [option(key), config[key]]),
    ...DIGESTED.map((key): [Wording, unknown] => [phrase`the rows of ${option(key)}`, config.digests[key]]),
    ["the rows that the model has been trained on", config.rows],
  ];
}
