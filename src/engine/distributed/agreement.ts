import { inspect, isDeepStrictEqual } from "node:util";
import { UserError } from "../../util/errors.js";
import type { JsonObject } from "../../util/files.js";
import type { Ranks } from "./ranks.js";

/** Checks that every rank was given the same work. The keys are what a message calls each part of it. */
export async function checkAgreement(ranks: Ranks, own: JsonObject): Promise<void> {
  const all = await ranks.gather(own);
  for (const [rank, other] of all.entries()) {
    const name = Object.keys({ ...all[0], ...other }).find((key) => !isDeepStrictEqual(all[0]?.[key], other[key]));
    if (name === undefined) continue;
    throw new UserError(
      `Ranks 0 and ${rank} differ in ${name}: ${inspect(all[0]?.[name])} and ${inspect(other[name])}. ` +
        "All need the same settings and data, and to resume they need one shared run folder.",
    );
  }
}
