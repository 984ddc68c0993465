/** The YAML manifest of the paper's code: a list of files, each with a sampling strategy. */
import { dirname, resolve } from "node:path";

import { z } from "zod";
import { samplingStrategy } from "../config/data-settings.js";
import { silent } from "../util/events.js";
import { parseYaml, readText } from "../util/files.js";
import { readFileRows } from "./formats.js";
import type { ReadOptions, SourceRow } from "./row.js";
import { sampleOf } from "./sampling.js";

const manifest = z.object({
  datasets: z
    .array(
      z.object({
        json_path: z.string(),
        data_root: z.string().nullish(),
        sampling_strategy: samplingStrategy.nullish(),
      }),
    )
    .min(1),
});

export async function* readManifest(path: string, options: ReadOptions): AsyncGenerator<SourceRow> {
  const { datasets } = parseYaml(readText(path), manifest, path);
  for (const [entry, { json_path, data_root, sampling_strategy: strategy }] of datasets.entries()) {
    const file = resolve(dirname(path), json_path);
    const folder = data_root ? resolve(dirname(path), data_root) : undefined;
    if (!strategy || strategy === "all") {
      yield* readFileRows(file, options, folder);
      continue;
    }
    let count = 0;
    for await (const _ of readFileRows(file, { ...options, notify: silent })) count++;
    const chosen = new Set(sampleOf(strategy, count, ["manifest", options.seed, entry], options.behaviourVersion));
    let index = 0;
    for await (const row of readFileRows(file, options, folder)) if (chosen.has(index++)) yield row;
  }
}
