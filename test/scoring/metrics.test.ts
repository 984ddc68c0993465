import { expect, it } from "vitest";
import { passAtK } from "../../src/scoring/metrics.js";

const rounded = (values) => values.map((value) => Number(value.toFixed(4)));
it("estimates pass@k", () => {
  expect(rounded([passAtK(5, 2, 1), passAtK(5, 2, 2), passAtK(5, 2, 4), passAtK(5, 0, 5)])).toEqual([0.4, 0.7, 1, 0]);
});
