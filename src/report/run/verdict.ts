/** A run's conclusions, which open its page and end its command: what it did to the model, and what to do now. */

import { damageText } from "../history.js";
import { counted, fixed, signed } from "../number-text.js";
import { code, type Markup, markup, plainText, sentences } from "../page/markup.js";
import { capitalised, listed } from "../terms.js";
import { advice } from "./advice.js";
import { answersVerdict } from "./answers-pay.js";
import {
  changeText,
  digitsFor,
  direction,
  drift,
  type RowChange,
  rowChange,
  type SideGain,
  sideGain,
} from "./change.js";
import { worstGroups } from "./groups.js";
import { type NextStep, nextStep } from "./next-step.js";
import { type RunFacts, readRun } from "./run-facts.js";

const tally = ({ better, worse }: RowChange): string =>
  `${fixed(better, 0)} got better and ${fixed(worse, 0)} got worse`;

/** `isShown` says whether these are the rows that the page shows. Only those are counted, so that its filters agree. */
function evidence(rows: RowChange | undefined, difference: string, isShown: boolean): string {
  if (!rows)
    return `That is ${difference}. It has no interval, because the run has not kept the rows of both evaluations.`;
  const count = counted(rows.count, "row");
  if (rows.isOfScore) return `That is ${changeText(rows)} on ${count}${isShown ? `, of which ${tally(rows)}` : ""}.`;
  return `That is ${difference}. It has no interval, because it is not the mean of the stored rows. On those ${count}, ${rows.name} changed by ${changeText(rows)}${isShown ? `: ${tally(rows)}` : ""}.`;
}

/** How the training reward or loss moved, for a run whose evaluations cannot show a change. */
function trainingTrend(run: RunFacts): string {
  const name = run.history.metrics.has("reward") ? "reward" : "loss";
  const trend = drift(run.perRollout(name));
  if (!trend) return "";
  const unit = Number(run.config.numIterations ?? 1) > 1 ? "rollout" : "step";
  return `On the training data${run.editedAt < 0 ? "" : " since that edit"}, the mean ${name} was ${fixed(trend.before)} over the first ${counted(trend.count, unit)} and ${fixed(trend.after)} over the last ${fixed(trend.count, 0)}: ${changeText(trend)}.`;
}

const risesText = ({ risen }: SideGain): string =>
  listed(risen.map((one) => `${one.name} rose from ${fixed(one.before)} to ${fixed(one.after)}`));

interface Outcome {
  tone?: "up" | "down";
  headline: string;
  details: (string | false | undefined)[];
}

/** Says whether the model got better. It judges the last evaluation, which, unlike the best, was not picked for its score. */
function outcome(run: RunFacts): Outcome {
  const { scores, metric } = run;
  const last = scores.x.at(-1) ?? 0;
  const gain = run.gainAt(last);
  const subject = run.isHeldOut ? `held-out ${metric}` : `on ${run.rowsName}, ${metric}`;
  const opening = capitalised(subject);
  if (run.editedAt >= 0) {
    return {
      headline: `the rewards were edited after step ${fixed(run.editedAt, 0)}, so it is not known whether the model got better.`,
      details: [
        "Scores up to that step cannot be compared with later ones.",
        last > 0 && `${opening} is ${fixed(run.scoreAt(last))} at step ${fixed(last, 0)}.`,
        trainingTrend(run),
      ],
    };
  }
  if (last === 0 || Number.isNaN(gain)) {
    const start = last === 0 && scores.x.length > 0 && `Before training, ${subject} was ${fixed(scores.y[0])}.`;
    const reason = run.evaluates ? "there are not two evaluations to compare" : "no rows were held out";
    return {
      headline: `${reason}, so it is not known whether the model got better.`,
      details: [start, trainingTrend(run)],
    };
  }
  const [rows, side, digits] = [rowChange(run, last), sideGain(run, last), digitsFor(gain)];
  const [{ set }, { rewardNames }] = [run.rowScore(), run];
  const ofSet = set === undefined || metric.startsWith(`${set}/`) ? "" : ` on the set ${set}`;
  const isTotal = metric === "accuracy" && rewardNames.length > 0 && !rewardNames.includes(metric);
  const details = [
    side && `On the ${run.rowsName}, ${risesText(side)}, and the total reward changed by ${changeText(side.total)}.`,
    `${opening}${ofSet} went from ${fixed(run.scoreAt(0), digits)} before training to ${fixed(run.scoreAt(last), digits)} at step ${fixed(last, 0)}${run.sign < 0 ? ", and lower is better" : ""}.`,
    evidence(rows, signed(run.sign * gain, digits), last === run.shownStep),
    !rows && trainingTrend(run),
    isTotal && "The task has no reward named accuracy, so its total reward stands in for it.",
  ];
  const withinNoise = ", though by no more than noise could explain";
  if (side) {
    const names = listed(side.risen.map(({ name }) => name));
    const level = gain > 0 ? `though not clearly at ${metric}` : `but not at ${metric}`;
    if (side.isSure && run.isHeldOut)
      return { tone: "up", headline: `the model got better at ${names}, ${level}.`, details };
    return {
      headline: `the model scores better at ${names}${side.isSure ? ` on ${run.rowsName}` : withinNoise}.`,
      details,
    };
  }
  if (gain === 0) return { headline: `the score ${run.isFinished ? "ended" : "is"} where it began.`, details };
  const isSure = rows?.isOfScore && direction(rows) !== 0;
  const doubt = rows?.isOfScore ? withinNoise : ` on the ${run.rowsName}`;
  // A gain on rows that the model may have been trained on does not show that it got better.
  if (gain > 0 && !run.isHeldOut) return { headline: `the model scores better on ${run.rowsName}.`, details };
  if (gain > 0 && isSure) return { tone: "up", headline: "the model got better.", details };
  if (gain > 0) return { headline: `the model scores better${doubt}.`, details };
  const wasBetter = run.isFinished && run.chosen && run.gainAt(run.chosen.step) > 0;
  const loss = wasBetter ? "the run ended worse than it began" : "the run made the model worse";
  return { tone: "down", headline: `${loss}${isSure ? "" : doubt}.`, details };
}

/** Whether the chosen checkpoint is better than the starting model, or at least not known to be no better. */
export function isWorthUsing(run: RunFacts): boolean {
  return (
    run.chosen !== undefined && (!(run.gainAt(run.chosen.step) <= 0) || sideGain(run, run.chosen.step) !== undefined)
  );
}

/** The number of evaluations that the best checkpoint was picked from. */
const picksOf = ({ scores }: RunFacts): number => scores.x.filter((step) => step > 0).length;

function mayBeNoise(run: RunFacts): boolean {
  const step = run.chosen?.step;
  if (step === undefined || Number.isNaN(run.gainAt(step)) || sideGain(run, step)?.isSure) return false;
  const rows = rowChange(run, step, picksOf(run));
  return rows?.isOfScore === true && direction(rows) === 0;
}

function whichCheckpoint(run: RunFacts): Markup {
  if (!run.chosen) return markup`<b>There is no checkpoint${run.isFinished ? " to use" : " yet"}.</b>`;
  const { name, step } = run.chosen;
  const [gain, score] = [run.gainAt(step), `${run.metric} ${fixed(run.scoreAt(step))}`];
  const picks = picksOf(run);
  const rows = Number.isNaN(gain) ? undefined : rowChange(run, step, picks);
  const counts = rows && step !== run.scores.x.at(-1) && `Of its ${counted(rows.count, "row")}, ${tally(rows)}.`;
  if (!run.isFinished) {
    const known = run.scoreAt(step) === undefined ? "is the newest" : `is the best of those evaluated, with ${score}`;
    return sentences(
      markup`<b>Finish the run before you choose a checkpoint.</b> So far, ${code(name)} ${known}.`,
      counts,
    );
  }
  const use = markup`<b>Use ${code(name)}.</b>`;
  if (run.editedAt >= 0 && run.scoreAt(step) !== undefined)
    return markup`${use} It has ${score}, the best since the rewards were edited.`;
  if (Number.isNaN(gain))
    return markup`${use} It is the newest, and no evaluation compares it with the starting model.`;
  if (!isWorthUsing(run)) {
    const keep = markup`<b>Keep the model that you began with.</b> The best checkpoint, ${code(name)}, has ${score},
${gain < 0 ? "which is worse than" : "the same as"} before training.`;
    return sentences(keep, counts);
  }
  const side = sideGain(run, step);
  if (side) return sentences(markup`${use} It has ${score}, and its ${risesText(side).replace(/^the /, "")}.`, counts);
  return sentences(
    markup`${use} It has ${score}, and the run's folder stands for it as a ${code("--model")}.`,
    counts,
    picks > 1 &&
      `It was picked from ${picks} evaluations on these same rows, so expect it to do a little less well on new ones.`,
    picks > 1 &&
      rows?.isOfScore &&
      `Allowing for that, its change from step 0 is ${changeText(rows)}${direction(rows) === 0 ? ", which may be noise" : ""}.`,
  );
}

/** Says what the run has left undone, if anything. */
function unfinished(run: RunFacts): Markup | undefined {
  const [steps, all] = [run.history.steps, Number(run.config.maxSteps)].map((count) => fixed(count, 0));
  if (run.isFinished) return undefined;
  const state = run.hasAllSteps
    ? `step ${steps}, its last, has not been evaluated`
    : `it is at step ${steps} of ${all}`;
  return markup`<b>This run has not finished:</b> ${state}. If it has stopped, ${code("--resume")} goes on.`;
}

export interface Conclusions {
  tone: Outcome["tone"];
  /** The paragraphs that apply to the run, in order, by their ids in the page. */
  findings: Record<string, Markup | undefined>;
  next: NextStep;
  tips: Markup[];
}

/** `place` is how commands are to name the run's folder. With `isBrief`, a question that the run cannot answer is left out. */
export function conclusionsOf(run: RunFacts, place: string, isBrief = false): Conclusions {
  const [{ tone, headline, details }, answers, tips] = [outcome(run), answersVerdict(run), advice(run)];
  const isSoFar = !run.isFinished && !headline.includes("not known");
  const unsaved = markup`The folder has no checkpoint of step ${fixed(run.history.steps, 0)}, the last. If the run was stopped before it saved
one, ${code("--resume")} goes on.`;
  const findings = {
    unfinished: unfinished(run),
    outcome: sentences(markup`<b>${isSoFar ? `So far, ${headline}` : capitalised(headline)}</b>`, ...details),
    checkpoint: sentences(whichCheckpoint(run), ...run.passedOver, run.isFinished && !run.hasLastCheckpoint && unsaved),
    groups: worstGroups(run),
    answers: isBrief && !answers?.isKnown ? undefined : answers?.text,
  };
  const remedy = tips.find((tip) => tip.remedy)?.remedy;
  const next = nextStep(run, { place, isWorthUsing: isWorthUsing(run), mayBeNoise: mayBeNoise(run), remedy });
  return { tone, findings, next, tips: tips.map(({ text }) => text) };
}

/** The conclusions of the run in `folder`, as lines for a terminal. */
export function conclusionLines(folder: string, place: string): string[] {
  const run = readRun(folder);
  const { findings, next, tips } = conclusionsOf(run, place, true);
  const paragraphs = [
    ...Object.values(findings).map((finding) => finding && plainText(finding)),
    damageText(run.damage),
  ];
  return [
    ...paragraphs.flatMap((paragraph) => (paragraph ? [paragraph, ""] : [])),
    ...(tips.length > 0 ? [...tips.map((tip) => `- ${plainText(tip)}`), ""] : []),
    `Next: ${plainText(next.words)}`,
    ...(next.command ? [`  ${next.command}`] : []),
  ];
}
