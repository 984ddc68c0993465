/** What to try next. Each rule reads the logs, gives the number that it rests on, and names the settings to change. */
import { isFlat } from "../../objective/advantages.js";
import { present } from "../../scoring/metrics.js";
import type { JsonObject } from "../../util/files.js";
import { deviation, largest, mean } from "../../util/numbers.js";
import { after, SPIKE } from "../history.js";
import { brief, counted, fixed, percent } from "../number-text.js";
import { code, type Markup, markup } from "../page/markup.js";
import { direction, drift, late, rowChange, sideGain } from "./change.js";
import { flags } from "./next-step.js";
import type { RunFacts } from "./run-facts.js";

export interface Tip {
  text: Markup;
  /** The settings with which a new run would follow the tip, if the tip is about why training went badly. */
  remedy?: JsonObject;
}

type Rule = (run: RunFacts) => Tip | Tip[] | false | undefined;

const MOST_FLAT = 0.5;
const MOST_CUT = 0.2;
const MOST_GROWTH = 1.5;
/** With fewer rows, the interval of a 0/1 score's change is about ±0.1 or wider. */
const FEW_ROWS = 100;
/** A policy whose KL term is below this still writes much as the starting model does. */
const LEAST_KL = 0.005;
/** A score is level while it stays within this share of the run's whole gain. */
const LEVEL_SHARE = 0.1;

const lately = (run: RunFacts, name: string): number => mean(late(run.perRollout(name)));
const doubled = (run: RunFacts, key: string): JsonObject => ({ [key]: 2 * run.setting(key) });

/**
 * The run's learning rate times a factor, to one significant digit, or nothing if `auto` never chose one. A number is a
 * schedule's peak. The rate of `auto` falls as a number would not, so its mean stands for it.
 */
function rateTimes(run: RunFacts, factor: number): JsonObject {
  const logged = run.history.metric("learning_rate").y.filter((rate) => rate > 0);
  const usual = run.config.learningRate === "auto" ? mean : largest;
  const rate = logged.length > 0 ? usual(logged) : run.setting("learningRate");
  return rate > 0 ? { learningRate: (factor * rate).toExponential(0) } : {};
}

const noEvaluation: Rule = (run) =>
  !run.evaluates &&
  run.history.steps > 0 && {
    text: markup`<b>Hold rows out</b> with ${flags({ validationSplit: 0.1 })}, so that the next run can be judged.`,
  };

const trainedRows: Rule = ({ config }) =>
  config.rows.evaluation.some(({ trained }) => trained > 0) && {
    text: markup`<b>Score rows that the model has not been trained on,</b> to learn how it does on new ones: give ${code("grpo-ma eval")}
this run as its ${code("--model")}, and a file of new rows as its ${code("--data")}.`,
  };

const scoreWorsened: Rule = (run) => {
  const [first = 0, last = 0] = [run.scores.y[0], run.scores.y.at(-1)];
  if (run.sign * (last - first) >= 0 || sideGain(run, run.scores.x.at(-1) ?? 0)) return undefined;
  const [name, way] = run.history.metrics.has("reward") ? ["reward", 1] : ["loss", -1];
  const trend = drift(run.perRollout(name));
  if (run.isHeldOut && trend && direction(trend) === way) {
    const best = run.chosen && run.gainAt(run.chosen.step) > 0 ? run.chosen.step : undefined;
    const remedy = { maxSteps: best ?? Math.ceil(run.history.steps / 2) };
    const text = markup`<b>The training ${name} improved while the held-out score did not.</b> The model may be learning its training rows by
heart${name === "reward" && ", or exploiting a reward"}. Read its responses, and use more rows or stop sooner, with ${flags(remedy)}.`;
    return { text, remedy };
  }
  const remedy = { ...rateTimes(run, 1 / 3), ...doubled(run, "promptsPerStep") };
  return { text: markup`<b>The score got worse.</b> Take smaller and steadier steps, with ${flags(remedy)}.`, remedy };
};

const flatGroups: Rule = (run) => {
  const share = lately(run, "frac_reward_zero_std");
  if (!(share > MOST_FLAT)) return undefined;
  const [succeeds, accuracy] = [lately(run, "no_zero_rate"), lately(run, "rewards/accuracy/mean")];
  const fact = markup`<b>Most groups are flat.</b> In the late steps, ${percent(share)} of the prompts got one reward for all their
responses, which teaches nothing.`;
  if (accuracy > 0.8 && accuracy <= 1)
    return { text: markup`${fact} The model gets most of them right, so train on harder rows.` };
  const remedy = {
    [run.method?.name === "GRPO-MA" || run.config.answers === "auto" ? "thoughts" : "numGenerations"]:
      2 * (run.method?.widths[0] ?? run.setting("thoughts")),
    resampleRounds: run.setting("resampleRounds") + 2,
  };
  const easier = markup`Most prompts had no success: add easier rows or a reward for partial success, or begin with ${code("grpo-ma sft")}. `;
  return {
    text: markup`${fact} ${succeeds < 0.5 && easier}To sample more and replace such prompts, use ${flags(remedy)}.`,
    remedy,
  };
};

const cutThoughts: Rule = (run) => {
  const [share, remedy] = [lately(run, "thoughts/unclosed_ratio"), doubled(run, "maxThoughtTokens")];
  const guide =
    run.config.tags !== "guided" && markup`, or ${flags({ tags: "guided" })} if the model does not write the tags`;
  const text = markup`<b>Thoughts are cut or never closed:</b> ${percent(share)} of them in the late steps. Use ${flags(remedy)}${guide}.`;
  return share > MOST_CUT && { text, remedy };
};

const cutAnswers: Rule = (run) => {
  const [share, remedy] = [lately(run, "completions/clipped_ratio"), doubled(run, "maxAnswerTokens")];
  const text = markup`<b>Responses are cut at their limit:</b> ${percent(share)} of them in the late steps. Use ${flags(remedy)}.`;
  return share > MOST_CUT && { text, remedy };
};

const constantRewards: Rule = ({ history, editedAt }) =>
  history.rewardNames.flatMap((name) => {
    const logged = (statistic: string): number[] => after(history.metric(`rewards/${name}/${statistic}`), editedAt).y;
    const [means, deviations] = [logged("mean"), logged("std")];
    const isConstant = deviations.length > 1 && isFlat(means) && deviations.every((spread) => spread < 1e-9);
    const text = markup`<b>The reward ${code(name)} was always ${brief(means[0])},</b> so it taught nothing. Unless that is full marks, try it on a
good and a bad response with ${code("grpo-ma score")}.`;
    return isConstant ? { text } : [];
  });

const runawayLength: Rule = (run) => {
  const trend = drift(run.perRollout("completions/mean_length"));
  const softPunishCache = Math.max(2 * run.setting("softPunishCache"), Math.ceil(run.setting("maxAnswerTokens") / 2));
  return (
    trend &&
    direction(trend) > 0 &&
    trend.after > MOST_GROWTH * trend.before && {
      text: markup`<b>Responses are growing longer:</b> from ${fixed(trend.before, 0)} tokens in the early steps to ${fixed(trend.after, 0)} in the
late ones. If the trees show padding or repetition, penalise length with ${flags({ softPunishCache })}.`,
    }
  );
};

const spikes: Rule = (run) => {
  const [count, remedy] = [run.history.diagnostics().gradientSpikes, doubled(run, "promptsPerStep")];
  const slower = rateTimes(run, 1 / 3);
  const text = markup`<b>The gradient spiked</b> in ${counted(count, "step")}, to over ${SPIKE} times its mean size or past all bounds. Try
${flags(remedy)}${"learningRate" in slower && markup`, or ${flags(slower)}`}.`;
  return count > run.history.steps / 100 && { text, remedy };
};

const barelyMoved: Rule = (run) => {
  const [kl, last] = [lately(run, "kl"), run.scores.x.at(-1) ?? 0];
  // A policy that has had no signal to follow would not move at any rate.
  if (!run.isFinished || !(kl < LEAST_KL) || lately(run, "frac_reward_zero_std") > MOST_FLAT) return undefined;
  const [change, remedy] = [rowChange(run, last), rateTimes(run, 3)];
  const text = markup`<b>The model has hardly changed:</b> its KL from the start was ${brief(kl)} in the late steps. Take larger steps, with ${flags(remedy)}.`;
  return change && direction(change) === 0 && run.gainAt(last) >= 0 && { text, remedy };
};

/** The step, in the first half of the run, from which a score that had improved stayed level to the end. */
function levelScoreFrom(run: RunFacts): number | undefined {
  const { x, y } = run.scores;
  const level = mean(after(run.scores, run.history.steps / 2).y);
  const { set, of } = run.rowScore();
  const scores = present(run.rows(x.at(-1) ?? 0).map((row) => (row.set === set ? of(row) : null)));
  const standardError = scores.length > 1 ? deviation(scores) / scores.length ** 0.5 : 0;
  const gain = run.sign * (level - (y[0] ?? NaN));
  const band = Math.max(LEVEL_SHARE * gain, standardError);
  const from = y.findLastIndex((score) => !(Math.abs(score - level) <= band)) + 1;
  const step = x[from] ?? Infinity;
  if (!(gain > band && y.length - from >= 3 && step <= run.history.steps / 2)) return undefined;
  // A change that is small beside the whole gain may still be a clear one, as from 93% to 98% of many rows.
  const since = rowChange(run, x.at(-1) ?? 0, 1, run.rowScore(), step);
  return since && direction(since) !== 0 ? undefined : step;
}

const plateau: Rule = (run) => {
  const { steps } = run.history;
  const stop = (maxSteps: number): Markup =>
    markup`Next time, ${flags({ maxSteps })} would do about as well. To go further, change the rows or the reward.`;
  const from = levelScoreFrom(run);
  if (from !== undefined) {
    const { y } = after(run.scores, from - 1);
    const [low, high] = [-largest(y.map((score) => -score)), largest(y)];
    const level = low === high ? `at ${fixed(low)}` : `between ${fixed(low)} and ${fixed(high)}`;
    return {
      text: markup`<b>The score has been level since step ${fixed(from, 0)}:</b> it stayed ${level} for ${counted(steps - from, "step")}. ${stop(from)}`,
    };
  }
  // With few evaluations, only the training reward can show a plateau.
  const [rewards, half] = [run.perRollout("reward"), Math.ceil(steps / 2)];
  const [whole, rest] = [drift(rewards), drift(after(rewards, half))];
  if (run.scores.x.length > 3 || !whole || !rest || direction(whole) <= 0 || direction(rest) !== 0) return undefined;
  const text = markup`<b>The training reward has been level since step ${fixed(half, 0)},</b> at about ${fixed(rest.after, 2)}. ${stop(half)}`;
  return Math.abs(rest.after - rest.before) <= LEVEL_SHARE * (whole.after - whole.before) && { text };
};

const stillRising: Rule = (run) => {
  const scores = run.scores.y.map((score) => run.sign * score);
  const last = scores.pop() ?? NaN;
  return (
    run.isFinished &&
    scores.length > 1 &&
    last !== 1 &&
    scores.every((score) => score < last) &&
    !plateau(run) && {
      text: markup`<b>The last evaluation was the best,</b> so more steps may help: add ${flags({ resume: true, maxSteps: 2 * run.history.steps })}.`,
    }
  );
};

const fewRows: Rule = (run) => {
  const { set } = run.rowScore();
  const count = run.rows(run.rowSteps[0] ?? 0).filter((row) => row.set === set).length;
  if (count === 0 || count >= FEW_ROWS) return undefined;
  const { evalRows, validationSplit } = run.config;
  // The first step covers `epoch` of the training rows, which gives their number.
  const trainingRows = run.setting("promptsPerStep") / (run.history.metric("epoch").y[0] ?? NaN);
  const remedy =
    evalRows === count
      ? markup`Use ${flags({ evalRows: FEW_ROWS })}.`
      : validationSplit && trainingRows >= 3 * FEW_ROWS
        ? markup`Use ${flags({ validationSplit: FEW_ROWS })}.`
        : validationSplit
          ? markup`Add rows to the data, and use ${flags({ validationSplit: FEW_ROWS })}.`
          : markup`Give ${code("--eval-data")} a file of ${FEW_ROWS} rows or more.`;
  return {
    text: markup`<b>Hold out more rows.</b> With ${fixed(count, 0)}, only a large change can be told from noise. ${remedy}`,
  };
};

const RULES = [
  noEvaluation,
  trainedRows,
  scoreWorsened,
  flatGroups,
  constantRewards,
  cutThoughts,
  cutAnswers,
  runawayLength,
  spikes,
  barelyMoved,
  plateau,
  stillRising,
  fewRows,
];

export function advice(run: RunFacts): Tip[] {
  return RULES.flatMap((rule) => rule(run) || []);
}
