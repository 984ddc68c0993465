/**
 * Three ways to spend a step where there is signal, beside none, after the same seconds of training.
 *
 *     node scripts/results/measure-signal.mjs plain|plain-8|screen|retire|pods SEED
 *
 * It prints one run's entry for results/signal.json. Each way is patched into the step here, and is not in the product.
 */
import { rmSync } from "node:fs";
import { evaluate, train } from "../../dist/index.js";
import { assignAdvantages } from "../../dist/objective/advantages.js";
import { leaves } from "../../dist/rollout/tree.js";
import { arithmetic } from "../../dist/tasks/math/arithmetic.js";
import { Grpo } from "../../dist/train/grpo.js";

const [arm, seed] = [process.argv[2], Number(process.argv[3])];
const [SECONDS, ROWS, SCREEN, KEPT] = [110, 40, 4, 8];
const isFlat = ({ tree }) => leaves(tree).every((leaf) => leaf.advantage === 0);
const { generate, order } = Grpo.prototype;

// SPEED: twice the prompts get a few samples, and only those whose rewards differ get the rest.
if (arm === "screen") {
  Grpo.prototype.generate = async function ({ step, shape: [size], prompts }, stopwatch) {
    const all = [...prompts, ...this.queue.take(step, prompts.length)];
    const screened = await this.scoredTrees({ step, shape: [SCREEN], prompts: all }, stopwatch);
    const kept = screened.filter((tree) => !isFlat(tree)).slice(0, prompts.length);
    if (kept.length === 0) return { trees: screened, metrics: {} };
    const again = kept.map(({ prompt }) => ({ ...prompt, key: [...prompt.key, "rest"] }));
    const rest = await this.scoredTrees({ step, shape: [size - SCREEN], prompts: again }, stopwatch);
    for (const [i, { tree }] of kept.entries()) {
      tree.children.push(...rest[i].tree.children);
      assignAdvantages(tree, this.settings);
    }
    return { trees: kept, metrics: {} };
  };
}

// A prompt whose responses were all right is left out of later epochs.
if (arm === "retire") {
  const solved = new Set();
  Grpo.prototype.order = function (step) {
    if (solved.size > ROWS - 8) solved.clear();
    const given = order.call(this, step);
    const prompts = given.prompts.filter(({ position }) => !solved.has(position));
    while (prompts.length < given.prompts.length)
      prompts.push(...this.queue.take(step, 1).filter(({ position }) => !solved.has(position)));
    return { ...given, prompts };
  };
  Grpo.prototype.generate = async function (...args) {
    const generation = await generate.apply(this, args);
    for (const { prompt, tree } of generation.trees)
      if (leaves(tree).every(({ rewards }) => rewards.accuracy === 1)) solved.add(prompt.position);
    return generation;
  };
}

// PODS: the half of a group with the largest variance of rewards is trained on.
if (arm === "pods") {
  Grpo.prototype.generate = async function (...args) {
    const generation = await generate.apply(this, args);
    for (const { tree } of generation.trees) {
      const sorted = tree.children.toSorted((a, b) => a.reward - b.reward);
      const spread = (nodes) =>
        nodes.reduce((all, a) => all + nodes.reduce((n, b) => n + (a.reward - b.reward) ** 2, 0), 0);
      const choices = Array.from({ length: KEPT + 1 }, (_, low) => sorted.toSpliced(low, sorted.length - KEPT));
      tree.children = choices.reduce((best, nodes) => (spread(nodes) > spread(best) ? nodes : best));
      assignAdvantages(tree, this.settings);
    }
    return generation;
  };
}

const out = `runs/studies/signal/${arm}-${seed}`;
rmSync(out, { recursive: true, force: true });

const data = arithmetic({ think: true }).generate("train", seed).slice(0, ROWS);
const sampling = { task: "arithmetic", tags: "guided", maxThoughtTokens: 40, maxAnswerTokens: 8, threads: 1 };
const [stop, tally] = [new AbortController(), { steps: 0, seconds: 0, sample: 0, flat: 0 }];
function onMetrics(line) {
  if (!line.step_time) return;
  tally.steps++;
  tally.seconds += line.step_time;
  tally.sample += line["time/sample"];
  tally.flat += line.frac_reward_zero_std;
  // The run ends with the step that comes nearest to the limit.
  if (tally.seconds + tally.seconds / tally.steps / 2 > SECONDS) stop.abort();
}
const model = "HuggingFaceTB/SmolLM2-135M-Instruct";
const thoughts = arm === "plain-8" ? KEPT : 16;
const run = { ...sampling, model, data, out, seed, algorithm: "grpo", thoughts, temperature: 0.8, maxSteps: 999 };
await train(run, { onMetrics, signal: stop.signal }).catch((error) => {
  if (!stop.signal.aborted) throw error;
});
const { metrics } = await evaluate({ ...sampling, model: out });
console.log(JSON.stringify({ arm, seed, ...tally, accuracy: metrics.accuracy }));
