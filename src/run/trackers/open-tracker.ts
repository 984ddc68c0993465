/** The trackers by their names in --report-to. */
import { isAbsolute, relative } from "node:path";
import { storedSettings } from "../../config/options.js";
import type { Settings } from "../../config/schema.js";
import { conditionsOf } from "../../data/where.js";
import { phraseOf } from "../../util/errors.js";
import { type Notify, warning } from "../../util/events.js";
import { option, phrase } from "../../util/phrase.js";
import type { RunConfig } from "../format.js";
import { Mlflow } from "./mlflow.js";
import { TensorBoardLog } from "./tensorboard.js";
import { type RunDescription, ServiceTracker, type Tracker } from "./tracker.js";
import { Wandb } from "./wandb.js";

type TrackerName = Settings<"sft">["reportTo"][number];

function tensorBoard({ folder }: RunDescription, notify: Notify): Tracker {
  let board: TensorBoardLog | undefined = new TensorBoardLog(folder);
  return {
    add(log, line) {
      try {
        board?.add(log, line);
      } catch (error) {
        board = undefined;
        notify(warning(phrase`Training goes on without TensorBoard: ${phraseOf(error)}`));
      }
    },
    async close() {},
  };
}

const TRACKERS: Record<TrackerName, (run: RunDescription, notify: Notify) => Tracker | undefined> = {
  none: () => undefined,
  tensorboard: tensorBoard,
  mlflow: (run, notify) => new ServiceTracker("mlflow", new Mlflow(run), run.folder, notify),
  wandb: (run, notify) => new ServiceTracker("wandb", new Wandb(run), run.folder, notify),
};

/** The run's settings, without the values that `where` looks for, which are text of its rows. */
function publicSettings(config: RunConfig): RunDescription["settings"] {
  const { where, ...settings } = storedSettings(config);
  if (where === undefined) return settings;
  return {
    ...settings,
    where: Array.from(conditionsOf(where as Settings<"sft">["where"]).keys(), (field) => `${field}=…`),
  };
}

/** A tracker first gets what the logs hold, so a resumed run opens it after they are cut back to the checkpoint. */
export function openTracker(name: TrackerName, folder: string, config: RunConfig, notify: Notify): Tracker | undefined {
  const near = relative(process.cwd(), folder);
  const runName = near === "" || near.startsWith("..") || isAbsolute(near) ? folder : near;
  try {
    return TRACKERS[name]({ folder, name: runName, settings: publicSettings(config) }, notify);
  } catch (error) {
    notify(warning(phrase`Training goes on without ${option("reportTo", name)}: ${phraseOf(error)}`));
    return undefined;
  }
}
