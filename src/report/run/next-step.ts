/** The one thing to do after a run, as a command that can be pasted into a shell. */
import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { given, rulesFor, schemaOf } from "../../config/options.js";
import { taskSettings } from "../../config/schema.js";
import { ARRAY_SOURCE } from "../../data/sources.js";
import { shellWord } from "../../rollout/vllm/serve-command.js";
import { OBJECT_TASK } from "../../scoring/loaded-task.js";
import type { JsonObject } from "../../util/files.js";
import { flagName } from "../../util/phrase.js";
import { code, type Markup, markup } from "../page/markup.js";
import type { RunFacts } from "./run-facts.js";

export interface NextStep {
  words: Markup;
  command?: string;
}

/** The values of one setting's flag, which is repeated for each. An object's entries are written as NAME=VALUE. */
function valuesOf(value: unknown): unknown[] {
  if (typeof value !== "object" || value === null || Array.isArray(value)) return [value].flat();
  return Object.entries(value).flatMap(([name, own]) => [own].flat().map((item) => `${name}=${item}`));
}

/** Settings as a shell's words. */
function flagsText(settings: JsonObject): string {
  const words = Object.entries(settings).flatMap(([key, value]) => {
    if (typeof value === "boolean") return value ? flagName(key) : flagName(key).replace("--", "--no-");
    return valuesOf(value).map((item) => `${flagName(key)} ${shellWord(String(item))}`);
  });
  return words.join(" ");
}

export const flags = (settings: JsonObject): Markup => code(flagsText(settings));

/** The settings that name a run's task and rows, where they differ from the defaults. A later run does not inherit them. */
function taskAndRows({ config }: RunFacts): JsonObject {
  const named = ["task", "data", "badRows", "evalData", "evalRows", "validationSplit", "seed"];
  const entries = Object.entries(given(config, "train")).filter(([key, value]) => {
    const { inherit = [] } = rulesFor("train", key);
    const isOfTask = inherit.includes("task") || inherit.includes("rows") || key in taskSettings.shape;
    const isWanted = named.includes(key) || (isOfTask && !inherit.includes("form"));
    return isWanted && !isDeepStrictEqual(value, schemaOf("train", key)?.safeParse(undefined).data);
  });
  return Object.fromEntries(entries);
}

/** A task or rows that a program passed as objects cannot be named on a command line. */
const isFromProgram = ({ config }: RunFacts): boolean =>
  config.task === OBJECT_TASK ||
  [config.data, config.evalData].some((data) => JSON.stringify(data)?.includes(ARRAY_SOURCE));

export interface Standing {
  /** The run's folder, as the commands are to name it. */
  place: string;
  /** Whether the chosen checkpoint is, for all that is known, better than the starting model. */
  isWorthUsing: boolean;
  /** Whether noise could explain that checkpoint's gain. */
  mayBeNoise: boolean;
  /** The settings that the first piece of advice would change. */
  remedy: JsonObject | undefined;
}

export function nextStep(run: RunFacts, { place, isWorthUsing, mayBeNoise, remedy }: Standing): NextStep {
  const { config, chosen, history } = run;
  /** A name beside the run's folder that nothing has yet. */
  const beside = (ending: string): string => {
    let suffix = `-${ending}`;
    for (let number = 2; existsSync(resolve(run.folder) + suffix); number++) suffix = `-${ending}-${number}`;
    return place + suffix;
  };
  const resume = (words: string, settings: JsonObject = {}): NextStep => {
    const command = `grpo-ma ${config.command} ${flagsText({ out: place, resume: true, ...settings })}`;
    if (!isFromProgram(run)) return { words: markup`${words}:`, command };
    return {
      words: markup`${words}: call ${code(config.command)} again with ${code(JSON.stringify({ resume: true, ...settings }))}.`,
    };
  };
  if (!run.isFinished || !chosen) return resume("If the run has stopped, go on with it");
  const hasRoom = run.scoreAt(chosen.step) !== 1;
  // An `sft` run that has rewards, and rows that it still gets wrong, is a warm-up.
  const isWarmUp = config.command === "sft" && run.rewardNames.length > 0 && hasRoom;
  if (!isWorthUsing || (mayBeNoise && hasRoom && !isWarmUp)) {
    if (!remedy) return resume("See whether more steps help", { maxSteps: 2 * history.steps });
    return { words: markup`Run your command again, with ${flags({ ...remedy, out: beside("retry") })}.` };
  }
  if (isWarmUp) {
    const model = join(place, chosen.name);
    if (isFromProgram(run))
      return { words: markup`Train on from it: call ${code("train")} with ${code(JSON.stringify({ model }))}.` };
    const command = `grpo-ma train ${flagsText({ model, ...taskAndRows(run), out: beside("grpo") })}`;
    return { words: markup`Train on from it, with the task's rewards:`, command };
  }
  const command = `grpo-ma export ${flagsText({ model: join(place, chosen.name), out: beside("model") })}`;
  return { words: markup`To use the model elsewhere, export it:`, command };
}
