/** What a run depends on beside its settings and rows: its date, its rewards' code and a local model's weights. */
import { existsSync } from "node:fs";
import { checksumOf } from "../run/checksum.js";
import type { RunConfig } from "../run/format.js";
import { UserError } from "../util/errors.js";
import { isFolder } from "../util/folders.js";
import type { Inputs } from "./read-inputs.js";

/** With no time zone, so that `new Date` gives a chat template the same day wherever the run is resumed. */
export function wallClock(date: Date): string {
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

/** The checksums to store. They are held against those of the run that is resumed, if it has any. */
export function checkedOrigins({ settings, rows, stored, resumed, notify }: Inputs): NonNullable<RunConfig["origins"]> {
  const modules = [
    ...Array.from(rows.dataset.tasks, ({ name }) => name),
    ...[...(settings.rewardFuncs ?? []), ...(settings.tools ?? [])].map((spec) => spec.replace(/:[^:]*$/, "")),
  ];
  const files = modules.filter(
    (path): path is string => /\.\w+$/.test(path ?? "") && existsSync(path ?? "") && !isFolder(path ?? ""),
  );
  const code = Object.fromEntries(files.map((path) => [path, checksumOf(path)]));
  // A Hub model is pinned by its commit.
  const shards = new Set(Array.from(stored.weights.values(), ({ path }) => path));
  const weights = stored.files.repository.commit ? undefined : checksumOf(...[...shards].sort());

  const before = resumed?.checkpoint && resumed.config.origins;
  if (before?.weights && before.weights !== weights) {
    const difference = `the weights of ${settings.model} have changed`;
    throw new UserError(`Cannot resume ${settings.out}: ${difference}. Put them back, or choose another --out.`, {
      code: "CANNOT_RESUME",
    });
  }
  for (const path of files.filter((file) => before?.code[file] && before.code[file] !== code[file])) {
    const message = `${path} has been edited since this run last trained, so later rewards may differ from earlier ones.`;
    notify({ type: "warning", message });
  }
  return { code, weights };
}
