import { readdirSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { TensorBoardLog } from "../../dist/run/trackers/tensorboard.js";
import { scratch } from "../support/files.js";
import { writeRun } from "../support/reports.js";

test("opening again empties our event file, and no other", () => {
  const run = writeRun(scratch(), {}, {});
  new TensorBoardLog(run);
  writeFileSync(join(run, "tensorboard/events.out.tfevents.1.theirs"), "kept");
  new TensorBoardLog(run);
  const files = readdirSync(join(run, "tensorboard")).sort();
  expect(files.map((name) => statSync(join(run, "tensorboard", name)).size > 0)).toEqual([true, false, true]);
});
