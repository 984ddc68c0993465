/** A comparison's options, checked and turned into each arm's settings. */
import { resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { given, parseSettings, refuseIfAny, settingNames, suggestion } from "../../config/options.js";
import { respell } from "../../config/recipe.js";
import { runConfig } from "../../run/format.js";
import { armFolder } from "../../run/study.js";
import { type TrainingCommand, withTaskName } from "../../setup/resolve.js";
import { blame, UserError } from "../../util/errors.js";
import { type JsonObject, jsonObject, validate } from "../../util/files.js";
import { isFolder } from "../../util/folders.js";
import { type Choice, gridOf, labelOf } from "./grid.js";

export interface Arm {
  name: string;
  command: TrainingCommand;
  /** The options of the arm's runs, without the seed and the folder. */
  settings: JsonObject;
  /** The arm whose run with the same seed this one learns from. */
  learnsFrom?: string;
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
  // z.record would drop an arm named __proto__ in silence.
  arms: z
    .custom<JsonObject>((arms) => jsonObject.safeParse(arms).success && Object.keys(arms as object).length > 0, NO_ARMS)
    .optional(),
});
const commandOnly = z.looseObject({ command: runConfig.shape.command.default("train") }, "expected settings");

/** An arm, with the name under which the recipe wrote it and the values that it took from the recipe's lists. */
type Cell = Arm & { writtenName: string; choice: Choice };

function checkName(name: string): void {
  if (name.length > MOST_NAME_CHARACTERS || /\p{Cc}/u.test(name) || armFolder(name) === "") {
    throw new UserError(`a name is one line of at most ${MOST_NAME_CHARACTERS} characters, with a letter or a digit.`);
  }
  // JavaScript lists such keys first, and the order of the arms matters.
  if (/^\d+$/.test(name)) throw new UserError(`a name cannot be a bare number. Write M${name} or the like.`);
}

function checkFolder(name: string, earlier: readonly Arm[]): void {
  const twin = earlier.find((arm) => armFolder(arm.name).toLowerCase() === armFolder(name).toLowerCase());
  if (twin) throw new UserError(`it would share the folder ${armFolder(name)} with "${twin.name}". Rename one.`);
}

/** Finds the arm that `fromRun` names. If that arm became a grid, this is the cell with the same values as `choice`. */
function armToLearnFrom(fromRun: unknown, choice: Choice, earlier: readonly Cell[]): string | undefined {
  if (typeof fromRun !== "string") return undefined;
  const candidates = earlier.filter(({ command }) => command === "train");
  const agrees = (other: Choice): boolean =>
    Object.keys(other).every((key) => isDeepStrictEqual(other[key], choice[key]));
  const learnsFrom = candidates.find(
    (arm) => arm.name === fromRun || (arm.writtenName === fromRun && agrees(arm.choice)),
  );
  if (learnsFrom || isFolder(fromRun)) return learnsFrom?.name;
  const choices = candidates.length > 0 ? ` Those are: ${candidates.map(({ name }) => name).join("; ")}.` : "";
  throw new UserError(`from_run "${fromRun}" is no folder, and no train arm listed before this one.${choices}`);
}

function changesOf(written: JsonObject): JsonObject {
  const { values, trl, problems } = respell(written);
  const reserved = ["out", "seed", "resume", ...Object.keys(trl)].filter((key) => key in values || key in trl);
  refuseIfAny([...problems, ...reserved.map((key) => `"${key}" cannot be set for one arm.`)]);
  return values;
}

/** Adds an arm for each combination of the lists among its settings. A lone grid has no written name. */
function addArms(arms: Cell[], writtenName: string | undefined, written: unknown, shared: JsonObject): void {
  const placeOf = (name = "default"): string => `Arm ${JSON.stringify(name)}`;
  const { command, ...rest } = validate(commandOnly, written ?? {}, placeOf(writtenName));
  const [all, grid] = blame(placeOf(writtenName), () => {
    if (writtenName !== undefined) checkName(writtenName);
    const changes = changesOf(rest);
    // A number of steps wins over a number of epochs, but a shared setting must not win over the arm's own.
    const inherited = { ...shared, ...(changes.numTrainEpochs !== undefined && { maxSteps: undefined }) };
    const all = given({ ...given(inherited, command), ...changes });
    return [all, gridOf(all, command)] as const;
  });
  for (const choice of grid) {
    const name = [writtenName, labelOf(choice)].filter(Boolean).join(" ");
    if (!name) throw new UserError(`compare: arms: ${NO_ARMS}, or a list of values, such as beta: [0, 0.04]`);
    blame(placeOf(name), () => {
      checkFolder(name, arms);
      const settings = given({ ...all, ...choice });
      parseSettings(command, withTaskName(settings), ["out"]);
      const learnsFrom = armToLearnFrom(settings.fromRun, choice, arms);
      arms.push({ name, command, settings, learnsFrom, writtenName: writtenName ?? name, choice });
    });
  }
}

export function designOf(options: object): Design {
  const { out, seeds, metric, arms: written, resume: _, ...shared } = validate(own, given(options), "compare");
  if ("seed" in shared) throw new UserError(`compare takes a list of seeds: write "seeds: [${shared.seed}]".`);
  const known = [...settingNames("train"), ...settingNames("sft"), ...Object.keys(own.shape)];
  const unknown = Object.keys(shared).filter((key) => !known.includes(key));
  refuseIfAny(unknown.map((key) => `Unknown setting "${key}" for compare.${suggestion(key, known)}`));
  const cells: Cell[] = [];
  if (!written) addArms(cells, undefined, {}, shared);
  for (const [name, changes] of Object.entries(written ?? {})) addArms(cells, name, changes, shared);
  const arms = cells.map(({ name, command, settings, learnsFrom }) => ({ name, command, settings, learnsFrom }));
  return { out: resolve(out), seeds, metric: metric ?? String(shared.metricForBestModel ?? "accuracy"), arms };
}
