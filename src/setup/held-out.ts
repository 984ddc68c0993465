/** Which rows `eval` scores: those of --data, or else those that a recipe or the model's own run holds out. */
import { given, resolveSettings, storedSettings } from "../config/resolve.js";
import type { Settings } from "../config/schema.js";
import { sourcesIn } from "../data/sources.js";
import type { RunConfig } from "../run/format.js";
import { must, UserError } from "../util/errors.js";
import type { Notify } from "../util/events.js";
import type { JsonObject } from "../util/files.js";
import { chooseRows, everyRow, type Selection } from "./dataset.js";
import type { Workspace } from "./workspace.js";

type Trained = Settings<"sft" | "train">;

const holdsOut = (run: RunConfig | undefined): run is RunConfig => Boolean(run?.validationSplit ?? run?.evalData);

/** The settings with which a run read its held-out rows, as defaults for scoring those rows again. */
export function heldOutReading(run: RunConfig | undefined, options: { data?: unknown; heldOut?: unknown }): JsonObject {
  if (!holdsOut(run) || options.data !== undefined || options.heldOut !== undefined) return {};
  const { columns, where, badRows, longPrompts, maxPromptTokens } = storedSettings(run);
  return given({ columns, where, badRows, longPrompts, maxPromptTokens }, "eval");
}

async function validationRows(
  workspace: Workspace,
  { data, validationSplit, seed }: Pick<Trained, "data" | "validationSplit" | "seed">,
  limit: number | undefined,
): Promise<Selection> {
  const dataset = await workspace.read(data, "train", { keyed: true });
  const { validation } = chooseRows(dataset, { validationSplit, seed, unique: false, sample: "all" });
  return { dataset, indices: must(validation).indices.slice(0, limit) };
}

/** The run's first evaluation set, which is the one that chose its best checkpoint. */
async function rowsOfRun(workspace: Workspace, run: RunConfig, evalRows: number | undefined): Promise<Selection> {
  const trained: Trained = resolveSettings(run.command, storedSettings(run));
  const { validationSplit, evalData } = trained;
  const limit = evalRows ?? trained.evalRows;
  if (!validationSplit) {
    const [first] =
      typeof evalData === "object" && !Array.isArray(evalData) ? Object.values(evalData) : sourcesIn(evalData);
    return everyRow(await workspace.read(first, "test", { limit }));
  }
  const rows = await validationRows(workspace, trained, limit);
  if (rows.dataset.digest === run.digests.data) return rows;
  throw new UserError("The run's data has changed, so the rows that it held out cannot be found again. Give --data.");
}

/** `run` is the one that the model comes from. */
export async function rowsToScore(
  workspace: Workspace,
  settings: Settings<"eval">,
  run: RunConfig | undefined,
  notify: Notify,
): Promise<Selection> {
  const { data, heldOut, evalRows: limit } = settings;
  const validationSplit = settings.validationSplit ?? (data === undefined ? heldOut?.validationSplit : undefined);
  const announced = (rows: Selection, by: string): Selection => {
    notify({ type: "note", message: `Scoring ${rows.indices.length} rows that ${by} out of training.` });
    return rows;
  };
  if (validationSplit) {
    // With another seed than the run's, the rows would be among those that it trained on.
    const seed = run?.validationSplit ? Number(run.seed) : settings.seed;
    const rows = await validationRows(workspace, { data: data ?? heldOut?.data, validationSplit, seed }, limit);
    return announced(rows, `--validation-split ${validationSplit} holds`);
  }
  if (data === undefined && holdsOut(run)) {
    if (!workspace.tasks.named?.task.generate) return announced(await rowsOfRun(workspace, run, limit), "the run held");
    notify({ type: "note", message: "Scoring the task's own test rows. Give --data for those that the run held out." });
  }
  return everyRow(await workspace.read(data, "test", { limit }));
}
