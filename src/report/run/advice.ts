/** What to try next. Each rule reads the logs, and gives the number that it rests on. */
import { isFlat } from "../../objective/advantages.js";
import { mean } from "../../util/numbers.js";
import { brief, counted, fixed, percent } from "../figures.js";
import { after, SPIKE } from "../history.js";
import { type Markup, markup } from "../page/markup.js";
import { direction, drift, late } from "./change.js";
import type { RunFacts } from "./run-facts.js";

type Rule = (run: RunFacts) => Markup | Markup[] | false | undefined;

const MOST_FLAT = 0.5;
const MOST_CUT = 0.2;
const MOST_GROWTH = 1.5;
/** With fewer rows, the interval of a 0/1 score's change is about ±0.1 or wider. */
const FEW_ROWS = 100;

const code = (words: string): Markup => markup`<code>${words}</code>`;
const lately = (run: RunFacts, name: string): number => mean(late(run.perRollout(name)));

const noEvaluation: Rule = ({ history, config }) =>
  history.evaluations.size === 0 &&
  !config.evalData &&
  !config.validationSplit &&
  markup`<b>Hold rows out</b> with ${code("--validation-split")} or ${code("--eval-data")}, so that the next run can be judged.`;

const trainedRows: Rule = ({ config }) =>
  config.rows.evaluation.some(({ trained }) => trained > 0) &&
  markup`<b>Score rows that the model has not been trained on,</b> with ${code("grpo-ma eval --data")}, to learn how it does on new ones.`;

const scoreFell: Rule = (run) => {
  const [first = 0, last = 0] = [run.scores.y[0], run.scores.y.at(-1)];
  if (run.sign * (last - first) >= 0) return undefined;
  const [name, way] = run.config.command === "sft" ? ["loss", -1] : ["reward", 1];
  const trend = drift(run.perRollout(name));
  return run.isHeldOut && trend && direction(trend) === way
    ? markup`<b>The training ${name} improved while the held-out score did not.</b> The model may be learning its training rows by
heart${name === "reward" && ", or exploiting a reward"}. Read its responses, and use more rows or fewer steps.`
    : markup`<b>The score fell.</b> Try a third of the ${code("--learning-rate")}, and more ${code("--prompts-per-step")}.`;
};

const flatGroups: Rule = (run) => {
  const share = lately(run, "frac_reward_zero_std");
  if (!(share > MOST_FLAT)) return undefined;
  const [succeeds, accuracy] = [lately(run, "no_zero_rate"), lately(run, "rewards/accuracy/mean")];
  const remedy =
    succeeds < 0.5
      ? markup`Most prompts had no success: add easier rows or a reward for partial success, or begin with ${code("grpo-ma sft")}.`
      : accuracy > 0.8 && accuracy <= 1
        ? markup`The model gets most of them right, so train on harder rows.`
        : markup`Raise ${code("--thoughts")} or ${code("--temperature")}, or replace such prompts with ${code("--resample-rounds")}.`;
  return markup`<b>Most groups are flat.</b> In the late steps, ${percent(share)} of the prompts got one reward for all their
answers, which teaches nothing. ${remedy}`;
};

const cutThoughts: Rule = (run) => {
  const share = lately(run, "thoughts/unclosed_ratio");
  return (
    share > MOST_CUT &&
    markup`<b>Thoughts are cut or never closed:</b> ${percent(share)} of them in the late steps. Raise
${code("--max-thought-tokens")}${run.config.tags !== "guided" && markup`, or use ${code("--tags guided")} if the model does not write the tags`}.`
  );
};

const cutAnswers: Rule = (run) => {
  const share = lately(run, "completions/clipped_ratio");
  return (
    share > MOST_CUT &&
    markup`<b>Responses are cut at their limit:</b> ${percent(share)} of them in the late steps. Raise ${code("--max-answer-tokens")}.`
  );
};

const constantRewards: Rule = ({ history, editedAt }) =>
  history.rewardNames.flatMap((name) => {
    const logged = (statistic: string): number[] => after(history.metric(`rewards/${name}/${statistic}`), editedAt).y;
    const [means, deviations] = [logged("mean"), logged("std")];
    const isConstant = deviations.length > 1 && isFlat(means) && deviations.every((deviation) => deviation < 1e-9);
    return isConstant
      ? markup`<b>The reward ${code(name)} was always ${brief(means[0])},</b> so it taught nothing. Unless that is full marks, try it on a
good and a bad response with ${code("grpo-ma score")}.`
      : [];
  });

const runawayLength: Rule = (run) => {
  const trend = drift(run.perRollout("completions/mean_length"));
  return (
    trend &&
    direction(trend) > 0 &&
    trend.after > MOST_GROWTH * trend.before &&
    markup`<b>Responses are growing longer:</b> from ${fixed(trend.before, 0)} tokens in the early steps to ${fixed(trend.after, 0)} in the
late ones. If the trees show padding or repetition, penalise length with ${code("--soft-punish-cache")}.`
  );
};

const spikes: Rule = ({ history }) => {
  const count = history.diagnostics().gradientSpikes;
  return (
    count > history.steps / 100 &&
    markup`<b>The gradient spiked</b> in ${counted(count, "step")}, to over ${SPIKE} times its mean size or past all bounds. Try more
${code("--prompts-per-step")} or a lower ${code("--learning-rate")}.`
  );
};

const stillRising: Rule = (run) => {
  const scores = run.scores.y.map((score) => run.sign * score);
  const last = scores.pop() ?? NaN;
  return (
    run.isFinished &&
    scores.length > 1 &&
    last !== 1 &&
    scores.every((score) => score < last) &&
    markup`<b>The last evaluation was the best,</b> so more steps may help: ${code("--resume")} with a higher ${code("--max-steps")}.`
  );
};

const fewRows: Rule = (run) => {
  const { set } = run.rowScore();
  const count = run.rows(run.rowSteps[0] ?? 0).filter((row) => row.set === set).length;
  return (
    count > 0 &&
    count < FEW_ROWS &&
    markup`<b>Hold out more rows.</b> With ${fixed(count, 0)}, only a large change can be told from noise.`
  );
};

const RULES = [
  noEvaluation,
  trainedRows,
  scoreFell,
  flatGroups,
  constantRewards,
  cutThoughts,
  cutAnswers,
  runawayLength,
  spikes,
  stillRising,
  fewRows,
];

export function advice(run: RunFacts): Markup[] {
  return RULES.flatMap((rule) => rule(run) || []);
}
