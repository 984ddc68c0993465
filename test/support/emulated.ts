/** An emulator's arithmetic is hundreds of times slower, so property tests take fewer and smaller cases there. */
import { vi } from "vitest";

vi.mock("fast-check", async (original) => {
  const [MOST_RUNS, LARGEST] = [25, 150];
  const real = (await original()).default;
  const integer = (bounds) => real.integer({ ...bounds, max: Math.min(bounds.max, LARGEST) });
  const assert = (property, how) => real.assert(property, { ...how, numRuns: Math.min(how.numRuns, MOST_RUNS) });
  return { default: { ...real, integer, assert } };
});
