/** The table of the runs of measure-signal.mjs. */
import { cell } from "../../dist/report/comparison.js";
import { estimate } from "../../dist/report/interval.js";
import { fixed, signed } from "../../dist/report/number-text.js";
import { must } from "../../dist/util/errors.js";
import { mean } from "../../dist/util/numbers.js";

/** What each run printed, by arm and then by seed. `flat` is the sum of the steps' shares of flat groups. */
export type SignalRecord = Record<string, Record<string, Record<"steps" | "flat" | "accuracy", number>>>;

export function signalTable(record: SignalRecord): string[][] {
  const rows = Object.entries(record).map(([arm, bySeed]) => {
    const runs = Object.values(bySeed);
    const leads = Object.entries(bySeed).map(([seed, run]) => run.accuracy - must(record.plain?.[seed]).accuracy);
    return [
      arm,
      fixed(mean(runs.map(({ steps }) => steps)), 0),
      fixed(mean(runs.map(({ flat, steps }) => flat / steps)), 2),
      fixed(mean(runs.map(({ accuracy }) => accuracy))),
      arm === "plain" ? "-" : cell(estimate(leads), 3, signed),
    ];
  });
  return [["arm", "steps", "share of flat groups", "accuracy", "minus plain"], ...rows];
}
