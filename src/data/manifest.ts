/** The YAML manifest of the paper's code: a list of files, each with a sampling strategy. It can also name their tasks. */
import { dirname, resolve } from "node:path";

import { z } from "zod";
import { samplingStrategy } from "../config/settings/data-settings.js";
import { silent } from "../util/events.js";
import { parseYaml, readText } from "../util/files.js";
import { readFileRows } from "./formats/formats.js";
import { fieldOf, type ReadOptions, type SourceRow } from "./row.js";
import { sampleOf } from "./sampling.js";

const taskName = z.string().trim().min(1);
const entry = z.object({
  json_path: z.string(),
  data_root: z.string().nullish(),
  sampling_strategy: samplingStrategy.nullish(),
  task: taskName.nullish(),
});
const manifest = z.object({ tasks: z.record(z.string(), taskName).nullish(), datasets: z.array(entry).min(1) });

async function* readEntry(
  { json_path, data_root, sampling_strategy: strategy }: z.output<typeof entry>,
  number: number,
  base: string,
  options: ReadOptions,
): AsyncGenerator<SourceRow> {
  const file = resolve(base, json_path);
  const folder = data_root ? resolve(base, data_root) : undefined;
  if (!strategy || strategy === "all") return yield* readFileRows(file, options, folder);
  let count = 0;
  for await (const _ of readFileRows(file, { ...options, notify: silent })) count++;
  const chosen = new Set(sampleOf(strategy, count, ["manifest", options.seed, number]));
  let index = 0;
  for await (const row of readFileRows(file, options, folder)) if (chosen.has(index++)) yield row;
}

/** Only the manifest can give a task module's path. A row can only pick among the manifest's names, so data never chooses code to run. */
export async function* readManifest(path: string, options: ReadOptions): AsyncGenerator<SourceRow> {
  const { tasks, datasets } = parseYaml(readText(path), manifest, path);
  const plain = (name: unknown): string => String(name).trim().toLowerCase();
  // A built-in task's name has no dot or slash.
  const located = (task: string): string => (/[./]/.test(task) ? resolve(dirname(path), task) : task);
  const byName = new Map(Object.entries(tasks ?? {}).map(([name, task]) => [plain(name), located(task)]));
  for (const [number, one] of datasets.entries()) {
    const ofAll = one.task ? (byName.get(plain(one.task)) ?? located(one.task)) : undefined;
    for await (const row of readEntry(one, number, dirname(path), options)) {
      row.task = ofAll ?? (tasks ? byName.get(plain(fieldOf(row.data, "question_type") ?? "")) : undefined);
      yield row;
    }
  }
}
