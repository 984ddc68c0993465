/** `numGenerations` gives the responses to a prompt as one number, as TRL does. A run works with the shape that follows from it. */
import { type Notify, warning } from "../util/events.js";
import type { JsonObject } from "../util/files.js";
import { option, phrase } from "../util/phrase.js";
import { refuseIfAny } from "./options.js";

/**
 * Gives the settings that take the place of `numGenerations`. The responses are sampled whole, as in plain GRPO, unless
 * the user's own options, `written`, ask for a tree. Where those already fix the shape, they win.
 */
export function shapeOfGroup(settings: JsonObject, written: JsonObject, notify: Notify): JsonObject {
  const size = settings.numGenerations;
  if (typeof size !== "number") return {};
  const { algorithm, thoughts, answers, breaks, branchAfter } = written;
  const places = [branchAfter ?? []].flat();
  const canSplit = settings.think === true || places.includes("result");
  const asksForTree = algorithm
    ? algorithm === "grpo-ma"
    : (thoughts ?? answers ?? breaks ?? branchAfter) !== undefined;
  const shaped = (shape: JsonObject): JsonObject => ({ numGenerations: undefined, ...shape });
  const giveWay = (key: string): JsonObject => {
    notify(warning(phrase`${option("numGenerations")} has no effect with ${option(key, written[key])}.`));
    return shaped({});
  };

  if (!canSplit || !asksForTree) {
    if ((thoughts ?? size) !== size) return giveWay("thoughts");
    return shaped({ thoughts: size, ...(canSplit && { algorithm: "grpo" }) });
  }
  if (breaks || places.length > 1) return giveWay(breaks ? "breaks" : "branchAfter");
  if (answers === "auto") return giveWay("answers");
  if (thoughts === "auto" || (thoughts && answers && Number(thoughts) * Number(answers) !== size))
    return giveWay("thoughts");
  const each = thoughts
    ? size / Number(thoughts)
    : Number(answers ?? [4, 2].find((m) => size % m === 0 && size > m) ?? 1);
  if (!Number.isInteger(each) || size % each !== 0) {
    const other = thoughts ? option("thoughts", thoughts) : option("answers", answers);
    refuseIfAny([phrase`${option("numGenerations", size)} is no multiple of ${other}.`]);
  }
  return shaped({ thoughts: size / each, answers: each });
}
