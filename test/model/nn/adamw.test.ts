import { describe, expect, it } from "vitest";
import { scope } from "../../../src/engine/tensor/scope.js";
import { op, tensor } from "../../../src/engine/tensor/tensor.js";
import { AdamW } from "../../../src/model/nn/adamw.js";
import { device, largestGap, testOwner } from "../../support/models.js";

const floats = (values) => tensor(values, "float32", device);

describe("AdamW", () => {
  const SETTINGS = { adamBeta1: 0.9, adamBeta2: 0.99, adamEpsilon: 1e-8, weightDecay: 0.1, maxGradNorm: 1 };
  function optimizerOn(values, settings) {
    const weights = testOwner().keep(() => [floats([values[0]]).reshape(1, 1).leaf(), floats([values[1]]).leaf()]);
    const optimizer = new AdamW(new Map(weights.map((weight, i) => [`w${i}`, weight])), settings);
    const step = (gradient, rate) => {
      scope(() => weights[0].mul(gradient[0]).add(weights[1].mul(gradient[1])).sum().backward());
      return optimizer.step(rate);
    };
    return { optimizer, step, values: () => weights.map((weight) => weight.item()) };
  }

  it("follows the formula, clips by norm and decays only matrices", () => {
    const [w, m, v] = [
      [0.5, -0.3],
      [0, 0],
      [0, 0],
    ];
    const { step, values } = optimizerOn(w, SETTINGS);
    for (const [t, gradient] of [
      [3, 4],
      [0.1, -0.2],
      [-12, 5],
    ].entries()) {
      const norm = Math.hypot(...gradient);
      expect(step(gradient, 0.1)).toBeCloseTo(norm, 5);
      for (const i of [0, 1]) {
        const g = gradient[i] / Math.max(1, norm);
        m[i] = 0.9 * m[i] + 0.1 * g;
        v[i] = 0.99 * v[i] + 0.01 * g * g;
        const move = m[i] / (1 - 0.9 ** (t + 1)) / (Math.sqrt(v[i] / (1 - 0.99 ** (t + 1))) + 1e-8);
        w[i] -= 0.1 * (move + (i === 0 ? 0.1 * w[i] : 0));
      }
      expect(largestGap(values(), w)).toBeLessThan(1e-6);
    }
  });

  it("compares a gradient with the root mean square of the earlier ones", () => {
    const { optimizer, step } = optimizerOn([0.5, 0.25], { ...SETTINGS, maxGradNorm: 0 });
    step([3, 4], 0.1);
    step([0, 0], 0.1);
    scope(() => void op("copy_", optimizer.gradients[0], floats([14])));
    // The earlier norms are 5 and 0, so this one is 14 / √12.5 = 3.96 times theirs.
    expect([3.9, 4].map((factor) => optimizer.gradientIsOver(factor))).toEqual([true, false]);
  });

  it("lets no non-finite gradient reach weights or moments", () => {
    const { optimizer, step, values } = optimizerOn([0.5, 0.25], SETTINGS);
    expect(step([Number.NaN, 1], 0.1)).toBeNaN();
    expect(step([Infinity, 1], 0.1)).toBe(Infinity);
    expect(values()).toEqual([0.5, 0.25]);
    expect([...optimizer.state().values()].map((moment) => moment.item())).toEqual([0, 0, 0, 0]);
    expect([step([0.5, 0], 0.1), optimizer.updates]).toEqual([0.5, 1]);
  });

  it("adds up steps far below bf16's resolution", () => {
    const { step, values } = optimizerOn([0.02, 0.02], { ...SETTINGS, weightDecay: 0 });
    for (let i = 0; i < 1000; i++) step([0.1, 0.1], 1e-6);
    expect(0.02 - values()[0]).toBeCloseTo(1e-3, 5);
  });
});
