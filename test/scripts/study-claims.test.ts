/** scripts/study-claims.ts, on logs whose differences are worked out by hand. Student's t is 4.303 for three seeds. */
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { scratch } from "../support/files.js";
import { writeRun } from "../support/reports.js";

/** Each run goes in a straight line from 0.2 to its end, in 20 steps. */
function writeStudy(folder, arms) {
  for (const [name, { ends, seconds = 1, noZero = 0.5, spike = 1 }] of Object.entries(arms)) {
    ends.forEach((end, seed) => {
      const metrics = Array.from({ length: 20 }, (_, i) => ({
        step: i + 1,
        step_time: seconds,
        no_zero_rate: noZero,
        grad_norm: i === 5 ? spike : 1,
      }));
      const scores = [
        { step: 0, accuracy: 0.2 },
        { step: 20, accuracy: end },
      ];
      writeRun(join(folder, name, `seed-${seed}`), {}, { metrics, eval: scores });
    });
  }
  const study = { formatVersion: 1, metric: "accuracy", seeds: [0, 1, 2] };
  const named = Object.keys(arms).map((name) => ({ name, command: "train" }));
  writeFileSync(join(folder, "study.json"), JSON.stringify({ ...study, arms: named }));
}

it("judges the paper's claims by the stated rules", () => {
  const root = scratch();
  writeStudy(join(root, "products"), {
    T4A1: { ends: [0.3, 0.4, 0.5], spike: 100 },
    T4A4: { ends: [0.41, 0.52, 0.63], seconds: 2, noZero: 0.8 },
    T16A1: { ends: [0.43, 0.54, 0.65], seconds: 4, noZero: 0.7 },
  });
  writeStudy(join(root, "trajectory"), {
    T4A1: { ends: [0.3, 0.3, 0.3] },
    T4A2: { ends: [0.5, 0.5, 0.5] },
    T4A4: { ends: [0.6, 0.6, 0.6] },
    T4A8: { ends: [0.65, 0.65, 0.65], seconds: 2 },
  });
  writeStudy(join(root, "manipulation"), {
    T4A1: { ends: [0.3, 0.3, 0.3] },
    T4A4: { ends: [0.5, 0.51, 0.52] },
    NoThink: { ends: [0.9] },
  });

  const printed = execFileSync("npx", ["jiti", "scripts/study-claims.ts", root], { encoding: "utf8" });
  const [, first, second, third, fourth, fifth] = printed.split("## ");
  expect(first).toContain(
    "products | +0.120 ± 0.025, **for** | -0.040 ± 0.112, cannot tell | 2.00 ± 0.00, **against**",
  );
  expect(second).toContain("products | +0.014 ± 0.027, cannot tell | +0.167 ± 0.150, **for** | 0.50 ± 0.00, **for**");
  expect(third).toContain(
    "products | +1.0 ± 0.0, **for** | 0.0 ± 0.0, cannot tell | +0.300 ± 0.000, **for** | -0.100 ± 0.000, **against**",
  );
  expect(fourth).toContain("(T4A8 − T4A4) | +0.150 ± 0.000, **for** | +0.375 ± 0.000, **for**");
  expect(fifth).toContain("products | (T4A4 − T4A1) / T4A1's gain | +0.60 ± 0.12, **for**");
  expect(fifth).toContain("trajectory | (T4A4 − T4A1) / T4A1's gain | +3.00 ± 0.00, **against**");
  expect(fifth).toContain("manipulation | (T4A4 − T4A1) / T4A1's gain | +2.10 ± 0.25 |");
  expect(fifth).toContain("T4A4 − NoThink | -0.400, cannot tell");
  expect(printed).not.toContain("quickstart");
});
