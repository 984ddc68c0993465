/** Finds out which rows a run's model has been trained on. */

import { parseSettings, storedSettings } from "../config/options.js";
import type { Settings } from "../config/schema.js";
import { ARRAY_SOURCE } from "../data/sources.js";
import { type SourceRun, sourceRun } from "../policy/source.js";
import type { RunConfig } from "../run/format.js";
import { rowsChosenWithoutRecord } from "../run/migrate.js";
import { NO_ROWS, type RowRecord, readRowRecord } from "../run/row-record.js";
import { OBJECT_TASK } from "../scoring/loaded-task.js";
import type { Tasks } from "../tasks/registry.js";
import { UserError } from "../util/errors.js";
import { silent } from "../util/events.js";
import { Resources } from "../util/resources.js";
import type { Dataset } from "./dataset.js";
import { digestOf, recordAfter } from "./held-out.js";
import { tasksOf } from "./resolve.js";
import { RowReader } from "./row-reader.js";

export interface SeenRows extends RowRecord {
  /** The digest of the run's own choice of training rows, if that is known. */
  training?: string;
}

const UNKNOWN: SeenRows = { ...NO_ROWS, isComplete: false };

/** What the present command has at hand, which may be the task or the rows that a run got as objects. */
export interface AtHand {
  tasks: Tasks;
  data: Settings<"sft">["data"];
  dataset?: Dataset;
}

/** Reads a run's training data again. Undefined if that is gone, or is no longer what the run read. */
async function readAgain(config: RunConfig, atHand: AtHand, resources: Resources): Promise<Dataset | undefined> {
  if (atHand.dataset?.digest === config.digests.data) return atHand.dataset;
  try {
    const settings = parseSettings(config.command, storedSettings(config));
    const tasks = settings.task === OBJECT_TASK ? atHand.tasks : await tasksOf(settings.task, settings);
    const reader = resources.use(new RowReader(settings, tasks, true, silent));
    const dataset = await reader.read(settings.data === ARRAY_SOURCE ? atHand.data : settings.data, "train");
    return dataset.digest === config.digests.data ? dataset : undefined;
  } catch (error) {
    if (error instanceof UserError) return undefined;
    throw error;
  }
}

/** A run's record. For a run that keeps none, its rows are read and chosen again. */
export async function seenRows(run: SourceRun | undefined, atHand: AtHand): Promise<SeenRows> {
  if (!run) return NO_ROWS;
  const { folder, config } = run;
  const choose = rowsChosenWithoutRecord(config);
  if (!choose)
    return { ...(readRowRecord(folder.path, config.rows.isComplete) ?? UNKNOWN), training: config.rows.training };
  using resources = new Resources();
  const dataset = await readAgain(config, atHand, resources);
  if (!dataset) return UNKNOWN;
  const { training, validation } = choose(dataset.keys.prompts);
  const parent = sourceRun(config);
  const hasParent = parent && parent.folder.path !== folder.path;
  const earlier = hasParent ? await seenRows(parent, atHand) : { ...NO_ROWS, isComplete: config.rows.isComplete };
  return { ...recordAfter(earlier, { dataset, indices: training }, validation), training: digestOf(training) };
}
