/** Times writing and opening the report of a 10,000-step run. It needs `chromium` on the PATH. */
import { mkdtempSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { writeReport } from "../dist/report/write.js";
import { CHROMIUM, launch, open, writeLongRun } from "../test/support/reports.js";

const MOST_SECONDS_TO_OPEN = 3;

if (!CHROMIUM) throw new Error("There is no chromium on the PATH.");
const browser = await launch();
const folder = writeLongRun(mkdtempSync(join(tmpdir(), "grpo-ma-")));
try {
  const start = performance.now();
  const { report } = writeReport(folder);
  const writing = (performance.now() - start) / 1000;
  const { page, faults, seconds: opening } = await open(browser, report);
  const [charts, megabytes] = [await page.locator("canvas").count(), (statSync(report).size / 1e6).toFixed(1)];
  console.log(
    `Written in ${writing.toFixed(2)} s, ${megabytes} MB. Opened in ${opening.toFixed(2)} s, with ${charts} charts.`,
  );
  if (faults.length > 0 || charts === 0) throw new Error(`The report did not render. ${faults.join("\n")}`);
  if (opening >= MOST_SECONDS_TO_OPEN) throw new Error(`The target is ${MOST_SECONDS_TO_OPEN} s to open.`);
} finally {
  await browser.close();
  rmSync(folder, { recursive: true });
}
