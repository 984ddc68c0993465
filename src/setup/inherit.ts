import { inspect, isDeepStrictEqual } from "node:util";
import { flagName, given, storedSettings } from "../config/resolve.js";
import { schemas } from "../config/schema.js";
import { RESPONSE_SETTINGS, sourceRun } from "../policy/source.js";
import type { Notify } from "../util/events.js";
import type { JsonObject } from "../util/files.js";

/**
 * A new run that starts from another's checkpoint responds in the form that the model has learnt. Returns that run's
 * response settings which the options lack and which are not the defaults anyway, and says which they are.
 */
export function inheritedSettings(options: JsonObject, command: "train" | "sft", notify: Notify): JsonObject {
  const config = sourceRun(options);
  if (!config) return {};
  const stored = given(storedSettings(config), command);
  const wantsThoughts = options.breaks !== undefined || options.answers === "auto" || options.algorithm === "grpo-ma";
  if (wantsThoughts) stored.think = undefined;
  const inherited = Object.entries(schemas[command].shape)
    .filter(([key]) => RESPONSE_SETTINGS.includes(key) && !(key in options) && stored[key] !== undefined)
    .filter(([key, field]) => !isDeepStrictEqual(stored[key], field.parse(undefined)))
    .map(([key]) => [key, stored[key]] as const);
  const brief = { breakLength: Infinity, maxStringLength: 60 };
  const flags = inherited.map(([key, value]) =>
    value === false ? flagName(key).replace("--", "--no-") : `${flagName(key)} ${inspect(value, brief)}`,
  );
  if (flags.length > 0) {
    const from = options.adapter ?? options.model;
    notify({ type: "note", message: `Inherited from ${from}: ${flags.join(", ")}. Give a setting to override it.` });
  }
  return Object.fromEntries(inherited);
}
