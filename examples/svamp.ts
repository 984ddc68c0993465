/**
 * Word problems in the paper's form for maths: a plan, then the working, then the number. The tree splits after the plan,
 * so the answers under a thought do their own sums. Rows are SVAMP's (Patel et al., 2021).
 */
import { defineTask } from "grpo-ma";

const OPERATIONS: Record<string, [word: string, apply: (a: number, b: number) => number]> = {
  "+": ["add", (a, b) => a + b],
  "-": ["subtract", (a, b) => a - b],
  "*": ["multiply", (a, b) => a * b],
  "/": ["divide", (a, b) => a / b],
};

/** Of an equation such as `( ( 4.0 + 2.0 ) - 3.0 )`, from the inside out. */
function stepsOf(equation: string): { word: string; working: string }[] {
  const [whole = "", a, sign = "", b] = /\( (\S+) ([-+*/]) (\S+) \)/.exec(equation) ?? [];
  const operation = OPERATIONS[sign];
  if (!operation) return [];
  const [word, apply] = operation;
  const value = +apply(Number(a), Number(b)).toFixed(2);
  const working = `${Number(a)} ${sign} ${Number(b)} = ${value}`;
  return [{ word, working }, ...stepsOf(equation.replace(whole, String(value)))];
}

export default defineTask<{ Body: string; Question: string; Equation: string; Answer: number }>({
  sections: ["analysis", "process", "answer"],
  pure: true,
  prompt: ({ Body, Question }) => `${Body.replace(/\.?$/, ".")} ${Question}`,
  rewards: { accuracy: ({ row, answer }) => answer !== "" && Number(answer) === row.Answer },
  demonstration({ Equation, Answer }) {
    const steps = stepsOf(Equation);
    const [plan, working] = [
      steps.map(({ word }) => word).join(", then "),
      steps.map((step) => step.working).join(", "),
    ];
    return `<analysis>${plan}</analysis><process>${working}</process><answer>${Answer}</answer>`;
  },
});
