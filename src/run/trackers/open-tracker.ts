import { isAbsolute, relative } from "node:path";
import { storedSettings } from "../../config/options.js";
import type { Settings } from "../../config/schema.js";
import { phraseOf } from "../../util/errors.js";
import type { Notify } from "../../util/events.js";
import { warning } from "../../util/events.js";
import { option, phrase } from "../../util/phrase.js";
import type { RunConfig } from "../format.js";
import { TensorBoardLog } from "../tensorboard.js";
import { Mlflow } from "./mlflow.js";
import { ServiceTracker } from "./service-tracker.js";
import type { RunDescription, Tracker } from "./tracker.js";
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

/** Open it after the logs are cut back for a resume, since it first gets what they hold. */
export function openTracker(name: TrackerName, folder: string, config: RunConfig, notify: Notify): Tracker | undefined {
  const near = relative(process.cwd(), folder);
  const runName = near === "" || near.startsWith("..") || isAbsolute(near) ? folder : near;
  try {
    return TRACKERS[name]({ folder, name: runName, settings: storedSettings(config) }, notify);
  } catch (error) {
    notify(warning(phrase`Training goes on without ${option("reportTo", name)}: ${phraseOf(error)}`));
    return undefined;
  }
}
