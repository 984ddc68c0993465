import { expect, it } from "vitest";
import { scope } from "../../../src/engine/tensor/scope.js";
import { op, tensor } from "../../../src/engine/tensor/tensor.js";
import { Head } from "../../../src/model/nn/head.js";
import { range } from "../../../src/util/numbers.js";
import { device, engine } from "../../support/models.js";

it("never holds whole logits: 16,000 tokens on 151,936 rows", () => {
  const before = process.resourceUsage().maxRSS;
  scope(() => {
    const normal = (...shape) => op("randn", shape, "float32", null, device);
    const tokens = tensor(range(16000), "int64", device);
    const gradient = new Head(engine, normal(151936, 8), 1).backward(normal(16000, 8), tokens, (logProbs) =>
      logProbs.sum(),
    );
    expect(gradient.shape).toEqual([16000, 8]);
  });
  // Whole logits would be 9.7 GB.
  expect((process.resourceUsage().maxRSS - before) * 1024).toBeLessThan(1e9);
}, 400_000);
