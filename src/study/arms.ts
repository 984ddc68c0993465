/** A comparison's options, checked and turned into each arm's settings. */
import { resolve } from "node:path";
import { closest } from "fastest-levenshtein";
import { z } from "zod";
import { respell } from "../config/recipe.js";
import { given, resolveSettings, settingNames } from "../config/resolve.js";
import { withTaskName } from "../prompts/workspace.js";
import { runConfig } from "../run/format.js";
import { armFolder } from "../run/study.js";
import type { FitCommand } from "../train/inputs/read-inputs.js";
import { blame, UserError } from "../util/errors.js";
import { type JsonObject, jsonObject, validate } from "../util/files.js";
import { isFolder } from "../util/folders.js";

export interface Arm {
  name: string;
  command: FitCommand;
  /** Without the seed and the folder. */
  settings: JsonObject;
  /** The arm whose run with the same seed this one learns from. */
  teacher?: string;
}

export interface Design {
  out: string;
  seeds: number[];
  metric: string;
  arms: Arm[];
}

const MOST_NAME_CHARACTERS = 60;
const NO_ARMS = "expected a name and settings for each arm, such as T4A1: {algorithm: grpo}";

const own = z.looseObject({
  out: z.string("a folder for the comparison is required").min(1),
  seeds: z
    .array(z.int().min(0), "expected a list, such as [0, 1, 2]")
    .min(1)
    .max(1000)
    .refine((seeds) => new Set(seeds).size === seeds.length, "a seed is listed twice")
    .default([0, 1, 2]),
  metric: z.string().min(1).optional(),
  // Not a record, which would drop an arm named __proto__ in silence.
  arms: z.custom<JsonObject>(
    (arms) => jsonObject.safeParse(arms).success && Object.keys(arms as object).length > 0,
    NO_ARMS,
  ),
});
const commandOnly = z.looseObject({ command: runConfig.shape.command.default("train") }, "expected settings");

function checkName(name: string, earlier: readonly Arm[]): void {
  if (name.length > MOST_NAME_CHARACTERS || /\p{Cc}/u.test(name) || armFolder(name) === "") {
    throw new UserError(`a name is one line of at most ${MOST_NAME_CHARACTERS} characters, with a letter or a digit.`);
  }
  // JavaScript lists such keys first, and the order of the arms matters.
  if (/^\d+$/.test(name)) throw new UserError(`a name cannot be a bare number. Write M${name} or the like.`);
  const twin = earlier.find((arm) => armFolder(arm.name).toLowerCase() === armFolder(name).toLowerCase());
  if (twin) throw new UserError(`it would share the folder ${armFolder(name)} with "${twin.name}". Rename one.`);
}

function teacherOf(fromRun: unknown, earlier: readonly Arm[]): string | undefined {
  if (typeof fromRun !== "string") return undefined;
  const teachers = earlier.filter(({ command }) => command === "train").map(({ name }) => name);
  if (teachers.includes(fromRun)) return fromRun;
  if (isFolder(fromRun)) return undefined;
  const choices = teachers.length > 0 ? ` Those are: ${teachers.join(", ")}.` : "";
  throw new UserError(`from_run "${fromRun}" is no folder, and no train arm listed before this one.${choices}`);
}

function armOf(name: string, written: unknown, shared: JsonObject, earlier: readonly Arm[]): Arm {
  const place = `Arm ${JSON.stringify(name)}`;
  const { command, ...rest } = validate(commandOnly, written ?? {}, place);
  const changes = respell(rest, place);
  return blame(place, () => {
    checkName(name, earlier);
    const reserved = ["out", "seed", "resume"].find((key) => key in changes);
    if (reserved) throw new UserError(`"${reserved}" cannot be set for one arm.`);
    // A number of steps wins over a number of epochs, but a shared setting must not win over the arm's own.
    const inherited = given(
      { ...shared, ...(changes.numTrainEpochs !== undefined && { maxSteps: undefined }) },
      command,
    );
    const settings = given({ ...inherited, ...changes });
    resolveSettings(command, withTaskName({ ...settings, out: name } as object));
    return { name, command, settings, teacher: teacherOf(settings.fromRun, earlier) };
  });
}

export function designOf(options: object): Design {
  const { out, seeds, metric, arms: written, resume: _, ...shared } = validate(own, given(options), "compare");
  if ("seed" in shared) throw new UserError(`compare takes a list of seeds: write "seeds: [${shared.seed}]".`);
  const known = [...settingNames("train"), ...settingNames("sft"), ...Object.keys(own.shape)];
  const unknown = Object.keys(shared).find((key) => !known.includes(key));
  if (unknown !== undefined) {
    throw new UserError(`Unknown setting "${unknown}" for compare. Did you mean "${closest(unknown, known)}"?`);
  }
  const arms: Arm[] = [];
  for (const [name, changes] of Object.entries(written)) arms.push(armOf(name, changes, shared, arms));
  return { out: resolve(out), seeds, metric: metric ?? String(shared.metricForBestModel ?? "accuracy"), arms };
}
