import { inspect, isDeepStrictEqual } from "node:util";
import { UserError } from "../../util/errors.js";
import { phrase, type Wording } from "../../util/phrase.js";
import type { Ranks } from "./ranks.js";

/** Checks that every rank was given the same work. Each part of the work has a name for the error message. */
export async function checkAgreement(ranks: Ranks, parts: readonly [name: Wording, value: unknown][]): Promise<void> {
  const [first = [], ...others] = await ranks.gather(parts.map(([, value]) => value));
  for (const [i, other] of others.entries()) {
    const at = parts.findIndex((_, part) => !isDeepStrictEqual(first[part], other[part]));
    if (at < 0) continue;
    throw new UserError(
      phrase`Ranks 0 and ${i + 1} differ in ${parts[at]?.[0]}: ${inspect(first[at])} and ${inspect(other[at])}. All need
        the same settings and data, and to resume they need one shared run folder.`,
    );
  }
}
