import { parseSettings } from "../config/options.js";
import type { SettingsInput } from "../config/schema.js";
import { type Report, writeReport, writeRunReports } from "../report/write.js";

export type ReportOptions = SettingsInput<"report">;

/** Writes the HTML report of a run or a comparison. */
export async function report(options: ReportOptions): Promise<Report> {
  const { folder, out } = parseSettings("report", options);
  // With `out`, nothing is written in the folder, which may not be the user's to change.
  if (out === undefined) writeRunReports(folder);
  return writeReport(folder, out);
}
