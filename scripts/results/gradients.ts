/** The gradient's signal over noise for each second, by shape, beside what `plan` foretold. */

import { fixed, MISSING } from "../../dist/report/number-text.js";
import { type Chart, colourOf } from "../../dist/report/page/chart.js";
import { must } from "../../dist/util/errors.js";
import { largest, mean, range } from "../../dist/util/numbers.js";
import { Draws } from "../../dist/util/random.js";
import type { GradientsRecord } from "./records.js";

const [BASE, RESAMPLES] = ["4x4", 1000];

/** Signal is the square of the mean gradient's part along the true one, and noise is the rest of its mean square. */
export function measured(
  { shapes, signal }: GradientsRecord,
  shape: string,
  steps?: number[],
): Record<"ratio" | "seconds", number> {
  const own = must(shapes[shape]);
  const usual = (values: number[]): number => mean(steps?.map((step) => must(values[step])) ?? values);
  const along = usual(own.along) ** 2 / signal;
  return { ratio: along / (usual(own.square) - along), seconds: usual(own.seconds) };
}

function efficiency(record: GradientsRecord, shape: string, steps?: number[]): number {
  const [own, base] = [measured(record, shape, steps), measured(record, BASE, steps)];
  return own.ratio / own.seconds / (base.ratio / base.seconds);
}

export function gradientsTable(records: Record<string, GradientsRecord>): string[][] {
  const rows = Object.entries(records).flatMap(([task, record]) => {
    const [steps, draws] = [range(must(record.shapes[BASE]).seconds.length), new Draws([task])];
    const resamples = range(RESAMPLES).map(() => steps.map(() => draws.pick(steps)));
    return Object.keys(record.shapes).map((shape, i) => {
      const { ratio, seconds } = measured(record, shape);
      const drawn = resamples.map((some) => efficiency(record, shape, some)).sort((a, b) => a - b);
      const [low, high] = [0.025, 0.975].map((share) => fixed(drawn[share * RESAMPLES], 2));
      const planned = record.plan.shapes?.find(({ thoughts, answers }) => `${thoughts}x${answers}` === shape);
      return [
        i === 0 ? task : "",
        shape.replace("x", " × ").replace("-", ", "),
        fixed(seconds, 2),
        fixed(ratio, 2),
        shape === BASE ? "1" : `${fixed(efficiency(record, shape), 2)} (${low} to ${high})`,
        planned ? fixed(planned.efficiency, 2) : MISSING,
      ];
    });
  });
  return [
    ["task", "K × M", "seconds a step", "signal ÷ noise", "for each second, over 4 × 4's", "`plan` said"],
    ...rows,
  ];
}

export function gradientsChart(title: string, record: GradientsRecord): Chart {
  const families = { "More thoughts, K × 1": /^\d+x1$/, "More answers, 4 × M": /^4x\d+$/ };
  const lines = Object.entries(families).map(([name, pattern], i) => {
    const points = Object.keys(record.shapes)
      .filter((shape) => pattern.test(shape))
      .map((shape) => measured(record, shape));
    return { name, colour: colourOf(i), x: points.map(({ seconds }) => seconds), y: points.map(({ ratio }) => ratio) };
  });
  const note = "The gradient's signal over noise. Both lines start at 4 × 1, and the steeper one pays more.";
  return { title, note, xLabel: "seconds a step", lines, yRange: [0, 1.1 * largest(lines.flatMap(({ y }) => y))] };
}
