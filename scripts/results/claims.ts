/** The paper's five claims, judged at equal steps. A claim holds or fails only if its whole 95% interval says so. */
import { cell } from "../../dist/report/comparison.js";
import { estimate } from "../../dist/report/interval.js";
import { fixed, MISSING, signed } from "../../dist/report/number-text.js";
import { mean } from "../../dist/util/numbers.js";
import { atEnd, atStart, type Figure, type Study, seconds } from "./study.js";

/** `side` is 1 if the claim needs the values above `bound`, and −1 if below. */
function judged(values: readonly number[], bound: number, side: 1 | -1, digits: number): string {
  const found = estimate(values);
  if (!found) return MISSING;
  const [clear, margin] = [side * (found.mean - bound), found.margin ?? Infinity];
  const verdict = clear > margin ? " **for**" : clear < -margin ? " **against**" : "";
  return cell(found, digits, bound === 0 ? signed : fixed) + verdict;
}

const gain: Figure = (run) => atEnd(run) - atStart(run);
const above =
  (arm: string, other: string, figure = atEnd, digits = 3) =>
  (study: Study): string =>
    judged(study.lead(arm, other, figure), 0, 1, digits);
const timeUnder =
  (other: string, most: number) =>
  (study: Study): string =>
    judged(
      study.paired("T4A4", other, (run, against) => seconds(run) / seconds(against)),
      most,
      -1,
      2,
    );

function levelWithMany(study: Study): string {
  const leads = study.paired("T4A4", "T16A1", (run, against) => atEnd(run) - atEnd(against) + 0.1 * gain(against));
  return judged(leads, 0, 1, 3);
}

/** T4A4's lead as a share of T4A1's mean gain over the seeds, since one seed's gain can be near 0. */
function shareOfGain(study: Study): string {
  const gained = mean(study.paired("T4A1", "T4A4", gain));
  return gained > 0 ? cell(estimate(study.lead("T4A4", "T4A1", (run) => atEnd(run) / gained)), 2, signed) : MISSING;
}

const CLAIMS: [claim: string, test: string, judge: (study: Study) => string][] = [
  ["1. T4A4 beats T4A1", "T4A4 − T4A1 > 0", above("T4A4", "T4A1")],
  ["… in 15% more time", "T4A4 ÷ T4A1 < 1.25", timeUnder("T4A1", 1.25)],
  ["2. It is level with T16A1", "T4A4 − T16A1 + a tenth of T16A1's gain > 0", levelWithMany],
  ["… in 40% less time", "T4A4 ÷ T16A1 < 0.7", timeUnder("T16A1", 0.7)],
  ["3. It has fewer gradient spikes", "GSS@10: T4A1 − T4A4 > 0", above("T4A1", "T4A4", (run) => run.gradientSpikes, 1)],
  ["… and more groups with a success", "NoZeroRate: T4A4 − T4A1 > 0", above("T4A4", "T4A1", (run) => run.noZeroRate)],
  ["4. Scores rise with M", "T4A8 − MA-M1 > 0", above("T4A8", "MA-M1")],
  ["5. Sparse rewards gain most", "(T4A4 − T4A1) ÷ T4A1's gain is largest on manipulation", shareOfGain],
  ["… and need the thought", "T4A4 − NoThink > 0", above("T4A4", "NoThink")],
];

export function claimsTable(studies: Record<string, Study>): string[][] {
  return [
    ["claim", "test", ...Object.keys(studies)],
    ...CLAIMS.map(([claim, test, judge]) => [claim, test, ...Object.values(studies).map(judge)]),
  ];
}
