/** The sentences that a run's page opens with: what the run did to the model, and which checkpoint to use. */
import { counted, fixed, signed } from "../figures.js";
import { type Markup, markup } from "../page/markup.js";
import { advice } from "./advice.js";
import { answersVerdict } from "./answers-pay.js";
import { type Change, changeText, digitsFor, direction, drift, pairedChange } from "./change.js";
import { type RunFacts, rowKey } from "./run-facts.js";

interface RowChange extends Change {
  name: string;
  count: number;
  better: number;
  worse: number;
  /** Whether these rows' means are the logged scores, so that the interval is the score's own. */
  isOfScore: boolean;
}

/** The change from step 0 to `step`, over the rows that were scored both times. */
function rowChange(run: RunFacts, step: number, picks?: number): RowChange | undefined {
  const { name, sign, set, of } = run.rowScore();
  const first = new Map(run.rows(0).map((row) => [rowKey(row), of(row)]));
  const pairs = run.rows(step).flatMap((row) => {
    const [before, after] = [first.get(rowKey(row)), of(row)];
    return row.set === set && typeof before === "number" && after !== null ? [{ before, after }] : [];
  });
  if (pairs.length === 0) return undefined;
  const change = pairedChange(
    pairs.map(({ before }) => before),
    pairs.map(({ after }) => after),
    picks,
  );
  const moved = (way: number): number => pairs.filter(({ before, after }) => way * (after - before) > 0).length;
  const isLogged = (value: number, at: number): boolean => Math.abs(value - (run.scoreAt(at) ?? NaN)) < 1e-9;
  const isOfScore = isLogged(change.before, 0) && isLogged(change.after, step);
  return { ...change, name, count: pairs.length, better: moved(sign), worse: moved(-sign), isOfScore };
}

function evidence(rows: RowChange | undefined, difference: string): string {
  if (!rows)
    return `That is ${difference}. It has no interval, because the run has not kept the rows of both evaluations.`;
  const tally = `${fixed(rows.better, 0)} got better and ${fixed(rows.worse, 0)} got worse.`;
  if (rows.isOfScore) return `That is ${changeText(rows)} on ${counted(rows.count, "row")}, of which ${tally}`;
  return `That is ${difference}. It has no interval, because it is not the mean of the stored rows. On those ${counted(rows.count, "row")}, ${rows.name} changed by ${changeText(rows)}: ${tally}`;
}

/** How the training reward or loss moved, for a run whose evaluations cannot show a change. */
function trainingTrend(run: RunFacts): string {
  const name = run.history.metrics.has("reward") ? "reward" : "loss";
  const trend = drift(run.perRollout(name));
  if (!trend) return "";
  const unit = Number(run.config.numIterations ?? 1) > 1 ? "rollout" : "step";
  return `On the training data${run.editedAt < 0 ? "" : " since that edit"}, the mean ${name} was ${fixed(trend.before)} over the first ${counted(trend.count, unit)} and ${fixed(trend.after)} over the last ${fixed(trend.count, 0)}: ${changeText(trend)}.`;
}

/** How much better than step 0 a step scores. It is NaN unless both were evaluated under the present rewards. */
const gainAt = (run: RunFacts, step: number): number =>
  run.sign * ((run.scoreAt(step) ?? NaN) - (run.scoreAt(0) ?? NaN));

/** Says whether the model got better. It judges the last evaluation, which, unlike the best, was not picked for its score. */
function outcome(run: RunFacts): { tone?: "up" | "down"; headline: string; detail: string } {
  const { scores, metric } = run;
  const last = scores.x.at(-1) ?? 0;
  const gain = gainAt(run, last);
  const subject = run.isHeldOut ? `held-out ${metric}` : `on ${run.rowsName}, ${metric}`;
  const opening = subject.charAt(0).toUpperCase() + subject.slice(1);
  if (run.editedAt >= 0) {
    const latest = last > 0 ? `${opening} is ${fixed(run.scoreAt(last))} at step ${fixed(last, 0)}. ` : "";
    return {
      headline: `The rewards were edited after step ${fixed(run.editedAt, 0)}, so it is not known whether the model got better.`,
      detail: `Scores up to that step cannot be compared with later ones. ${latest}${trainingTrend(run)}`,
    };
  }
  if (last === 0 || Number.isNaN(gain)) {
    const evaluates = scores.x.length > 0 || run.config.evalData || run.config.validationSplit;
    const start = last === 0 && scores.x.length > 0 ? `Before training, ${subject} was ${fixed(scores.y[0])}. ` : "";
    const reason = evaluates ? "There are not two evaluations to compare" : "No rows were held out";
    return {
      headline: `${reason}, so it is not known whether the model got better.`,
      detail: start + trainingTrend(run),
    };
  }
  const rows = rowChange(run, last);
  const digits = digitsFor(gain);
  const { set } = run.rowScore();
  const ofSet = set === undefined || metric.startsWith(`${set}/`) ? "" : ` on the set ${set}`;
  const course = `${opening}${ofSet} went from ${fixed(run.scoreAt(0), digits)} before training to ${fixed(run.scoreAt(last), digits)} at step ${fixed(last, 0)}${run.sign < 0 ? ", and lower is better" : ""}.`;
  const { rewardNames } = run.history;
  const isTotal = metric === "accuracy" && rewardNames.length > 0 && !rewardNames.includes(metric);
  const meaning = isTotal ? "The task has no reward named accuracy, so its total reward stands in for it." : "";
  const detail = [
    course,
    evidence(rows, signed(run.sign * gain, digits)),
    rows ? "" : trainingTrend(run),
    meaning,
  ].join(" ");
  if (gain === 0) return { headline: "The score ended where it began.", detail };
  const isSure = rows?.isOfScore && direction(rows) !== 0;
  const doubt = rows?.isOfScore ? ", though by no more than noise could explain" : ` on the ${run.rowsName}`;
  // A gain on rows that the model may have been trained on does not show that it got better.
  if (gain > 0 && !run.isHeldOut) return { headline: `The model scores better on ${run.rowsName}.`, detail };
  if (gain > 0)
    return {
      tone: isSure ? "up" : undefined,
      headline: isSure ? "The model got better." : `The model scores better${doubt}.`,
      detail,
    };
  const wasBetter = run.chosen && gainAt(run, run.chosen.step) > 0;
  const loss = wasBetter ? "The run ended worse than it began" : "The run made the model worse";
  return { tone: "down", headline: `${loss}${isSure ? "" : doubt}.`, detail };
}

function whichCheckpoint(run: RunFacts): Markup {
  if (!run.chosen) return markup`<b>There is no checkpoint${run.isFinished ? " to use" : " yet"}.</b>`;
  const { name, step } = run.chosen;
  const [gain, score] = [gainAt(run, step), `${run.metric} ${fixed(run.scoreAt(step))}`];
  const use = markup`<b>Use <code>${name}</code>.</b>`;
  if (run.editedAt >= 0 && run.scoreAt(step) !== undefined)
    return markup`${use} It has ${score}, the best since the rewards were edited.`;
  if (Number.isNaN(gain))
    return markup`${use} It is the newest, and no evaluation compares it with the starting model.`;
  if (gain <= 0) {
    return markup`<b>Keep the model that you began with.</b> The best checkpoint, <code>${name}</code>, has ${score},
${gain < 0 ? "which is worse than" : "the same as"} before training.`;
  }
  const picks = run.scores.x.filter((evaluated) => evaluated > 0).length;
  const rows = rowChange(run, step, picks);
  const allowing =
    rows?.isOfScore &&
    ` Allowing for that, its change from step 0 is ${changeText(rows)}${direction(rows) === 0 ? ", which may be noise" : ""}.`;
  const picked = markup` It was picked from ${picks} evaluations on these same rows, so expect it to do a little less well on new ones.${allowing}`;
  return markup`${use} It has ${score}, and <code>export</code> takes it when given the run's folder.${picks > 1 && picked}`;
}

export function verdict(run: RunFacts): Markup {
  const { tone, headline, detail } = outcome(run);
  const unfinished = markup`<p><b>This run has not finished:</b> it is at step ${fixed(run.history.steps, 0)} of
${fixed(Number(run.config.maxSteps), 0)}. If it has stopped, <code>--resume</code> goes on.</p>`;
  const [answers, tips] = [answersVerdict(run), advice(run)];
  return markup`<section class="verdict ${tone}">${!run.isFinished && unfinished}
<p id="outcome"><b>${headline}</b> ${detail}</p><p id="checkpoint">${whichCheckpoint(run)} ${run.passedOver.join(" ")}</p>
${answers && markup`<p id="answers">${answers}</p>`}
${tips.length > 0 && markup`<h2>What to try next</h2><ul>${tips.map((tip) => markup`<li>${tip}</li>`)}</ul>`}</section>`;
}
