/** The studies that hold a run with no learning rate against four fixed rates, and against GRPO at the best of them. */
import { cell } from "../../dist/report/comparison.js";
import { estimate } from "../../dist/report/interval.js";
import { fixed, signed } from "../../dist/report/number-text.js";
import { must } from "../../dist/util/errors.js";
import { atEnd, atStart, type Study, scoreAfter, seconds } from "./study.js";

const [NO_RATE, TUNED, FIXED] = ["no-rate", "T16A1", "rate-"];
/** A run with no rate and twice the steps, which trains for longer than the tuned arm does. */
const LONGER = "no-rate-longer";

const percent = (share: number): string => fixed(100 * share, 1);
const fixedRates = (study: Study): string[] => study.arms.filter((arm) => arm.startsWith(FIXED));
const bestRate = (study: Study): string =>
  must(fixedRates(study).sort((a, b) => study.mean(b, atEnd) - study.mean(a, atEnd))[0]);

export function ratesTable(studies: Record<string, Study>): string[][] {
  const rows = Object.entries(studies).map(([task, study]) => {
    const [start, best] = [study.mean(NO_RATE, atStart), bestRate(study)];
    const scores = fixedRates(study).map((arm) => `${arm.slice(FIXED.length)}: ${percent(study.mean(arm, atEnd))}`);
    const leads = study.lead(NO_RATE, best, atEnd).map((lead) => 100 * lead);
    const share = (study.mean(NO_RATE, atEnd) - start) / (study.mean(best, atEnd) - start);
    const own = [percent(start), percent(study.mean(NO_RATE, atEnd))];
    return [task, ...own, scores.join("; "), cell(estimate(leads), 1, signed), `${fixed(100 * share, 0)}%`];
  });
  return [["task", "before", "no rate", "the fixed rates", "no rate − the best", "share of the best gain"], ...rows];
}

/** When a curve first reaches a score, by linear interpolation. It is undefined if the curve never does. */
export function timeToReach({ x, y }: { x: number[]; y: number[] }, score: number): number | undefined {
  const i = y.findIndex((value) => value >= score);
  if (i <= 0) return x[i];
  const [x0, x1, y0, y1] = [must(x[i - 1]), must(x[i]), must(y[i - 1]), must(y[i])];
  return x0 + ((x1 - x0) * (score - y0)) / (y1 - y0);
}

export function timesTable(studies: Record<string, Study>): string[][] {
  const withTuned = Object.entries(studies).filter(([, study]) => study.arms.includes(TUNED));
  const rows = withTuned.map(([task, study]) => {
    const [score, time] = [study.mean(TUNED, atEnd), study.mean(TUNED, seconds)];
    const arm = study.arms.includes(LONGER) ? LONGER : NO_RATE;
    const leads = study.paired(arm, TUNED, (run, tuned) => 100 * (scoreAfter(run, seconds(tuned)) - atEnd(tuned)));
    const curve = study.curve(arm);
    const own = timeToReach(curve, score);
    const ratio = own === undefined ? `over ${fixed(must(curve.x.at(-1)) / time, 2)}` : fixed(own / time, 2);
    return [task, String(leads.length), percent(score), fixed(time, 0), ratio, cell(estimate(leads), 1, signed)];
  });
  const ours = ["time to that score with no rate, as a ratio", "no rate − tuned, at equal time"];
  return [["task", "seeds", "tuned GRPO's final score", "its seconds", ...ours], ...rows];
}
