/** Softmax policies over a few thoughts with known rewards, on which a choice of K and M can be judged exactly. */

import { range, sum } from "../../src/util/numbers.js";
import { Draws } from "../../src/util/random.js";

const THOUGHTS = 16;

const expected = (chances, values) => sum(chances.map((chance, a) => chance * values[a]));

function components(chances, means, variances) {
  const centre = expected(chances, means);
  const squares = means.map((value) => (value - centre) ** 2);
  return { between: expected(chances, squares), within: expected(chances, variances) };
}

/** The root of a rising function. */
function solve(rising, low, high) {
  const middle = (low + high) / 2;
  if (high - low < 1e-7) return middle;
  return rising(middle) > 0 ? solve(rising, low, middle) : solve(rising, middle, high);
}

/** `ratio` is between/within. Rewards are Gaussian, or 0/1 with a mean near `success`. */
export function makePolicy({ key, sharpness, ratio, success }) {
  const draws = new Draws(["policy", ...key]);
  const weights = range(THOUGHTS).map(() => Math.exp(sharpness * draws.normal()));
  const chances = weights.map((weight) => weight / sum(weights));
  const quality = range(THOUGHTS).map(() => draws.normal());
  const noise = range(THOUGHTS).map(() => 0.5 + draws.uniform());
  // Every ratio is in reach only if the mean is the chance of the best few thoughts together.
  const tops = quality.map((least) => sum(chances.filter((_, a) => quality[a] >= least)));
  const [rate] = tops.sort((a, b) => Math.abs(a - success) - Math.abs(b - success));
  const rewardsAt = (scale) => {
    if (success === undefined) return [quality.map((q) => scale * q), noise];
    const meansAt = (shift) => quality.map((q) => 1 / (1 + Math.exp(-scale * q - shift)));
    const means = meansAt(solve((shift) => expected(chances, meansAt(shift)) - rate, -1e4, 1e4));
    return [means, means.map((p) => p * (1 - p))];
  };
  const excess = (scale) => {
    const { between, within } = components(chances, ...rewardsAt(scale));
    return between - ratio * within;
  };
  const [means, variances] = rewardsAt(solve(excess, 0, 1e3));
  return { chances, means, variances, isBinary: success !== undefined, ...components(chances, means, variances) };
}

/** One tree: each thought's index, and its answers' rewards. */
export function drawTree({ chances, means, variances, isBinary }, thoughts, answers, draws) {
  const [picked, rewards] = [[], []];
  for (let i = 0; i < thoughts; i++) {
    let a = 0;
    for (let left = draws.uniform() - chances[0]; left > 0 && a < THOUGHTS - 1; left -= chances[a]) a++;
    picked.push(a);
    rewards.push([]);
    for (let j = 0; j < answers; j++) {
      rewards[i].push(isBinary ? Number(draws.uniform() < means[a]) : means[a] + variances[a] ** 0.5 * draws.normal());
    }
  }
  return { picked, rewards };
}

/** The true gradient of the expected reward in the logits. */
export function trueGradient({ chances, means }) {
  return chances.map((chance, a) => chance * (means[a] - expected(chances, means)));
}

/**
 * E|ĝ|²·|g|² / (Eĝ·g)² − 1 for ĝ = mean of (V_i − mean V)·s_i, where s_i = ∇ log π(thought i). That ĝ is a multiple of
 * the U-statistic with kernel (V_i − V_j)(s_i − s_j)/2, whose variance is known in closed form.
 */
export function gradientError(policy, { thoughts: K, answers: M }) {
  const { chances, means, variances } = policy;
  const signal = sum(trueGradient(policy).map((entry) => entry ** 2));
  const [centre, overlap] = [expected(chances, means), expected(chances, chances)];
  const values = means.map((value, a) => (value - centre) ** 2 + variances[a] / M);
  const scores = chances.map((chance) => 1 - 2 * chance + overlap);
  const products = values.map((value, a) => value * scores[a]);
  const [joint, apart] = [expected(chances, products), expected(chances, values) * expected(chances, scores)];
  return ((K - 2) * (joint - signal) + joint + apart) / (K * (K - 1) * signal);
}
