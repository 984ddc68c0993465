/** Whether a program printed what a test expects. */

const trimmed = (output: string): string =>
  output
    .split("\n")
    .map((line) => line.trimEnd())
    .join("\n")
    .trimEnd();

export const sameLines = (printed: string, expected: string): boolean => trimmed(printed) === trimmed(expected);

const WHOLE = /^[+-]?\d+$/;
const DECIMAL = /^[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?$/i;

/** NumPy's `allclose`, as LiveBench uses it. Two whole numbers are never merely close, or a wrong count would pass. */
function isClose(printed: string, expected: string): boolean {
  if (![printed, expected].every((line) => DECIMAL.test(line) && Number.isFinite(Number(line)))) return false;
  if (WHOLE.test(printed) && WHOLE.test(expected)) return false;
  return Math.abs(Number(printed) - Number(expected)) <= 1e-8 + 1e-5 * Math.abs(Number(expected));
}

/** LiveBench ignores empty lines and the space around a line, and gives a line that is one number a tolerance. */
export function sameLiveBenchLines(printed: string, expected: string): boolean {
  const linesOf = (output: string): string[] => output.split("\n").flatMap((line) => line.trim() || []);
  const [lines, wanted] = [linesOf(printed), linesOf(expected)];
  return (
    lines.length === wanted.length && lines.every((line, i) => line === wanted[i] || isClose(line, wanted[i] ?? ""))
  );
}
