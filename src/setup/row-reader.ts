/** Reads data sets for a command's tasks, and holds their temporary files. */

import { existsSync } from "node:fs";
import { basename } from "node:path";
import type { Settings } from "../config/schema.js";
import { type DataSource, sourcesIn } from "../data/sources.js";
import { conditionsOf } from "../data/where.js";
import type { LoadedTask } from "../scoring/loaded-task.js";
import type { Tasks } from "../tasks/registry.js";
import { UserError } from "../util/errors.js";
import type { Notify } from "../util/events.js";
import { option, phrase } from "../util/phrase.js";
import type { Reading } from "./check-row.js";
import { Dataset } from "./dataset.js";

export class RowReader implements Disposable {
  private readonly datasets: Dataset[] = [];
  private readonly reading: Reading;

  constructor(settings: Partial<Settings<"sft">>, tasks: Tasks, hasKeys: boolean, notify: Notify) {
    const { columns, systemPrompt, badRows, longPrompts, where, rewardFuncs, seed = 0 } = settings;
    const filter = { conditions: conditionsOf(where), filteredFields: new Set<string>(), badRows, longPrompts };
    this.reading = {
      tasks,
      columns,
      systemPrompt,
      ...filter,
      seed,
      hasKeys,
      keepOriginals: Boolean(rewardFuncs),
      notify,
    };
  }

  /** Reads up to `limit` rows of `data`, or of those that the task generates if there is none. */
  async read(
    data: DataSource | readonly string[] | undefined,
    split: "train" | "test",
    limit?: number,
  ): Promise<Dataset> {
    const dataset = new Dataset(this.reading);
    this.datasets.push(dataset);
    await dataset.read(sourcesIn(data), split, limit);
    return dataset;
  }

  /** The task that was named, and those of the rows read so far. */
  usedTasks(): LoadedTask[] {
    const { named } = this.reading.tasks;
    return [...new Set([...(named ? [named] : []), ...this.datasets.flatMap((dataset) => [...dataset.tasks])])];
  }

  [Symbol.dispose](): void {
    for (const dataset of this.datasets) dataset[Symbol.dispose]();
  }
}

/** The evaluation sets by name. One written without a name is named after its file, unless it is the only one. */
export function evalSources(evalData: Settings<"sft">["evalData"]): [name: string, source: DataSource][] {
  if (typeof evalData === "object" && !Array.isArray(evalData)) return Object.entries(evalData);
  const written = sourcesIn(evalData);
  const sets = written.map((text): [string, DataSource] => {
    if (typeof text !== "string") return ["", text];
    const [, name, source] = (!existsSync(text) && text.match(/^([\w-]+)=(.+)$/)) || [];
    return [
      name ??
        (written.length > 1
          ? basename(text)
              .replace(/\..*/, "")
              .replace(/[^\w:-]/g, "-")
          : ""),
      source ?? text,
    ];
  });
  const twice = sets.find(([name], i) => sets.findIndex(([other]) => other === name) < i);
  if (twice)
    throw new UserError(
      phrase`Two evaluation sets are named "${twice[0]}". Name each, as ${option("evalData")} NAME=FILE.`,
    );
  return sets;
}
