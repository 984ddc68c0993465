import type { Diagnosis } from "../commands/doctor.js";
import { printable } from "./progress.js";

export function diagnosisText({ ok, checks }: Diagnosis): string[] {
  return [
    ...checks.map((check) => printable(`${check.ok ? "ok  " : "FAIL"}  ${check.name.padEnd(10)}  ${check.detail}`)),
    "",
    ok ? "Every check holds." : "Some checks failed.",
    "In a bug report, paste the lines above with the command that went wrong and what it printed.",
  ];
}
