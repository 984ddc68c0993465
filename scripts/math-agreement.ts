/**
 * Compares the math task's grader with Math-Verify, on the cases that math_verify_cases.py wrote.
 *
 *     npx jiti scripts/math-agreement.ts cases.jsonl [even|odd]
 */
import { readFileSync } from "node:fs";
import { grade } from "../dist/tasks/math/grader.js";
import { markdownTable } from "./markdown.js";

interface Case {
  row: number;
  kind: string;
  gold: string;
  answer: string;
  /** Whether the case was built to be right. */
  meant: boolean;
  /** Math-Verify's verdict. */
  accepted: boolean;
}

const [path = "", only] = process.argv.slice(2);
const halfOf = ({ row }: Case): string => (row % 2 === 0 ? "even" : "odd");
const cases: (Case & { ours: boolean })[] = [];
for (const line of readFileSync(path, "utf8").trim().split("\n")) {
  const each: Case = JSON.parse(line);
  if (!only || halfOf(each) === only) cases.push({ ...each, ours: (await grade(each.answer, each.gold)).isRight });
}

function passed(some: typeof cases): string {
  const count = some.filter(({ ours }) => ours).length;
  return `${count} of ${some.length} (${((100 * count) / some.length).toFixed(2)}%)`;
}

console.log(
  markdownTable([
    ["rows", "passed, of those it accepts", "passed, of those it rejects", "of those, near misses alone"],
    ...(only ? [only] : ["even", "odd", "all"]).map((half) => {
      const some = cases.filter((each) => half === "all" || halfOf(each) === half);
      const rejected = some.filter(({ accepted }) => !accepted);
      return [
        half,
        ...[some.filter(({ accepted }) => accepted), rejected, rejected.filter(({ meant }) => !meant)].map(passed),
      ];
    }),
  ]),
);
console.log(
  markdownTable([
    ["row", "kind", "gold", "answer", "built to be right", "Math-Verify", "ours"],
    ...cases
      .filter(({ ours, accepted, meant }) => ours !== accepted || ours !== meant)
      .map(({ row, kind, gold, answer, meant, accepted, ours }) =>
        [row, kind, gold, answer, meant, accepted, ours].map(String),
      ),
  ]),
);
