import { describe, expect, it } from "vitest";
import { DataOrder, scheduleAt } from "../../src/train/schedule.js";
import { range } from "../../src/util/numbers.js";

const rounded = (values) => values.map((value) => Number(value.toFixed(4)));
describe("schedules", () => {
  it.each([
    ["constant", [0, 0.5, 1, 1, 1, 1]],
    ["linear", [0, 0.5, 1, 0.75, 0.5, 0.25]],
    ["cosine", [0, 0.5, 1, 0.8536, 0.5, 0.1464]],
  ])("%s", (lrSchedulerType, rates) => {
    const settings = { lrSchedulerType, warmupSteps: 2, maxSteps: 6 };
    expect(rounded(range(6, 1).map((step) => scheduleAt(step, settings)))).toEqual(rates);
  });

  it("visit every row once an epoch, in a new order, also where a batch crosses an epoch's edge", () => {
    const order = new DataOrder(range(10), 0);
    const seen = range(5).flatMap((index) => order.take(4 * index, 4).map(({ item }) => item));
    expect([seen.slice(0, 10).sort(), seen.slice(10).sort()]).toEqual([range(10), range(10)]);
    expect(seen.slice(0, 10)).not.toEqual(seen.slice(10));
  });
});
