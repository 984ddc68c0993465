import { afterEach, expect, it, vi } from "vitest";
import { ProgressPrinter } from "../../src/cli/progress.js";

afterEach(() => vi.restoreAllMocks());

function lines(label, total, moments) {
  const write = vi.spyOn(process.stderr, "write").mockReturnValue(true);
  const now = vi.spyOn(performance, "now");
  const printer = new ProgressPrinter();
  for (const [seconds, done] of [[0, 0], ...moments]) {
    now.mockReturnValue(1000 * seconds);
    printer.print({ type: "progress", label, done, total });
  }
  return write.mock.calls.map(([line]) => line.trim());
}

it("gives the time left after one step", () => {
  expect(lines("step", 300, [[20, 1]])).toEqual(["step 1/300, 1.7 h left"]);
});

it("gives none from the first response of a batch", () => {
  const moments = [
    [160, 1],
    [180, 150],
  ];
  expect(lines("eval", 300, moments)).toEqual(["eval 1/300", "eval 150/300, 3 min left"]);
});
