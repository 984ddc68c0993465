/** Says why all responses to each prompt get one reward, and names the way out. `train` and `inspect` share it. */
import type { ObjectiveSettings, ResponseSettings } from "../config/schema.js";
import { rolloutMetrics } from "../objective/diagnostics.js";
import type { SamplerChat } from "../rollout/branches.js";
import { type PromptTree, responseOf } from "../rollout/responses.js";
import { leafPaths, leaves } from "../rollout/tree.js";
import type { Response } from "../scoring/rewards/call.js";
import { closing, hasTags, lastSection, opening } from "../scoring/sections.js";
import { must } from "../util/errors.js";
import { type Notify, warning } from "../util/events.js";
import type { Metrics } from "../util/numbers.js";
import { joined, option, phrase, type Wording } from "../util/phrase.js";

/** The user is told when the groups of a run's first so many prompts are all flat. */
export const FIRST_PROMPTS = 8;
/** Later on, a run that has learnt often has a few flat groups in a row, so it takes this many whole rollouts. */
const LATER_ROLLOUTS = 10;

interface Context {
  settings: ObjectiveSettings & ResponseSettings & { promptsPerStep: number };
  chat: SamplerChat;
  notify: Notify;
}

const isMostly = <T>(items: readonly T[], holds: (item: T) => unknown): boolean =>
  2 * items.filter(holds).length > items.length;

function callsNothing({ source, sample, turns }: Response): boolean {
  return source.task.agent?.schemas.length ? !turns?.some((turn) => turn.tool_calls) : sample.calls?.length === 0;
}

/** The last section of a response, if that should have tags and has none. */
function missingSection({ source, sample }: Response): string | undefined {
  const name = must(source.task.sections.at(-1));
  return hasTags(name) && lastSection(sample.completion, name) === undefined ? name : undefined;
}

/** What most of the responses have wrong in their form. */
function faultsOfForm(trees: readonly PromptTree[], metrics: Metrics, { settings, chat }: Context): Wording[] {
  const doubled = (key: "maxThoughtTokens" | "maxAnswerTokens" | "maxTurns"): Wording => option(key, 2 * settings[key]);
  const guided = settings.tags === "free" && option("tags", "guided");
  const isOften = (name: string): boolean => (metrics[name] ?? 0) > 0.5;
  if (guided && isOften("thoughts/unclosed_ratio")) {
    const thoughts = trees.flatMap(({ tree }) => tree.children);
    const longer = isMostly(thoughts, ({ finish }) => finish === "length")
      ? phrase`, or ${doubled("maxThoughtTokens")}`
      : "";
    return [phrase`Most thoughts are never closed: pass ${guided}${longer}.`];
  }
  // A response that is cut off may lack its tags or its call for that reason alone.
  const whole = trees.flatMap(({ prompt, tree }) =>
    leafPaths(tree).flatMap((path) => (path.at(-1)?.finish === "length" ? [] : [responseOf(prompt, path, chat)])),
  );
  const section = isMostly(whole, missingSection) && whole.map(missingSection).find(Boolean);
  return [
    isMostly(whole, callsNothing) && "Most responses end with no call of a tool that can be read.",
    section &&
      phrase`Most responses end with no ${opening(section)}…${closing(section)}: ask for the tags in the
        prompt${guided ? phrase`, or pass ${guided}` : ""}.`,
    isOften("completions/clipped_ratio") && phrase`Most responses are cut off: pass ${doubled("maxAnswerTokens")}.`,
    isOften("tools/failure_frequency") && "Most calls of tools fail: read their results.",
    isMostly(whole, ({ turns }) => turns?.at(-1)?.tool_calls) &&
      phrase`Most episodes run out of turns: pass ${doubled("maxTurns")}.`,
  ].flatMap((fault) => fault || []);
}

/** The ways to give a model its first right responses. */
function warmUps({ prompt: { task, data } }: PromptTree): Wording {
  const teacher = phrase`${option("teacher", "MODEL")} learns from a stronger model that has the same tokenizer`;
  if (task.task.rollout) return phrase`For a start, ${teacher}.`;
  const written = data.completion
    ? "teaches each row's completion"
    : task.task.demonstration
      ? "teaches the task's demonstrations"
      : 'teaches a "completion" that you add to some rows';
  const ways = [
    phrase`For a start, ${teacher}. Or warm the model up, and then train with that run as ${option("model")}:`,
    `\`sft\` on the same task ${written}.`,
    phrase`\`generate\` with any stronger ${option("model")}, ${option("split", "train")} and ${option("samples", 4)} writes
      responses, and \`sft\` with ${option("predictions", "FILE")} teaches the right ones.`,
  ];
  return joined(ways, "\n- ");
}

function causeAndRemedy(trees: readonly PromptTree[], context: Context): Wording {
  const size = leaves(must(trees[0]).tree).length;
  if (size === 1) return phrase`A group has one response: pass ${option("numGenerations", 8)}.`;
  const metrics = rolloutMetrics(
    trees.map(({ tree }) => tree),
    trees.map(({ prompt }) => prompt.task.sections),
  );
  if (Number.isNaN(metrics.reward)) return "Every reward abstains.";
  if (metrics.no_zero_rate === 1)
    return "Every response earns a reward: the rows may be too easy, or the reward may not depend on the response.";
  if (metrics.no_zero_rate !== 0) {
    const { children } = must(trees[0]).tree;
    const wider = option(children.length === size ? "numGenerations" : "thoughts", 2 * children.length);
    return phrase`Some prompts always earn a reward, and the others never do. Sample more widely, with ${wider} or a
      higher ${option("temperature")}.`;
  }
  const faults = faultsOfForm(trees, metrics, context);
  if (faults.length === 0) faults.push("Check with `score` that the rewards accept a right response.");
  return phrase`No response is right. ${joined(faults, " ")}\n${warmUps(must(trees[0]))}`;
}

/** Warns that the groups of `prompts` prompts in a row, which end with `trees`, were flat. */
export function warnOfFlatGroups(trees: readonly PromptTree[], prompts: number, context: Context): void {
  const fact = `For ${prompts} prompts in a row, all responses to a prompt got one reward, so there is nothing to learn from.`;
  context.notify(warning(phrase`${fact} ${causeAndRemedy(trees, context)}`));
}

/** Warns once in each long stretch of flat rollouts. This one has had `flat` so far, and the run `updates` steps. */
export function warnOfFlatRollouts(
  trees: readonly PromptTree[],
  flat: number,
  updates: number,
  context: Context,
): void {
  const { promptsPerStep, numIterations } = context.settings;
  const isFromStart = flat * numIterations > updates;
  const enough = isFromStart ? Math.ceil(FIRST_PROMPTS / promptsPerStep) : LATER_ROLLOUTS;
  if (flat === enough) warnOfFlatGroups(trees, flat * promptsPerStep, context);
}
