import { appendFileSync, cpSync, readFileSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { chanceOfSpread } from "../../dist/report/interval.js";
import { direction, pairedChange } from "../../dist/report/run/change.js";
import { writeReport } from "../../dist/report/write.js";
import { mean, range } from "../../dist/util/numbers.js";
import { Draws } from "../../dist/util/random.js";
import { fixture, scratch } from "../support/files.js";
import { generatedTree, learningLogs, writeEvaluatedRun, writeRun, writeStudy } from "../support/reports.js";

/** The page's opening, as it reads. */
function opening(folder) {
  const [section] = readFileSync(writeReport(folder).report, "utf8").match(/<section class="verdict.*?<\/section>/s);
  return section
    .replace(/<\/?(b|code)>/g, "")
    .replace(/(<.*?>|\s)+/g, " ")
    .replace(/&#(\d+);/g, (_, code) => String.fromCharCode(code))
    .trim();
}

/** The first `count` of 40 rows are right. */
const right = (count) => range(40).map((row) => Number(row < count));
const judged = (accuracies, config, logs) => opening(writeEvaluatedRun(scratch(), accuracies, config, logs));

describe("the interval of a change", () => {
  test.each([
    [5, 0.05, 0.05],
    [10, 0.3, 0.02],
    [20, 0.1, 0],
    [60, 0.2, 0.1],
  ])("covers the truth on %i rows that improve with chance %f and worsen with %f", (rows, up, down) => {
    const factorial = (n) => (n > 1 ? n * factorial(n - 1) : 1);
    let coverage = 0;
    for (const better of range(rows + 1)) {
      for (const worse of range(rows - better + 1)) {
        const same = rows - better - worse;
        const ways = factorial(rows) / factorial(better) / factorial(worse) / factorial(same);
        const chance = ways * up ** better * down ** worse * (1 - up - down) ** same;
        if (chance < 1e-6) continue;
        const { low, high } = pairedChange(
          range(rows).map((row) => Number(row >= rows - worse)),
          range(rows).map((row) => Number(row < better)),
        );
        if (low <= up - down && up - down <= high) coverage += chance;
      }
    }
    expect(coverage).toBeGreaterThan(0.94);
  });

  test("finds few gains in the best of 20 evaluations of a model that never changed, unlike a plain interval", () => {
    const draws = new Draws(["selection"]);
    const evaluation = () => range(50).map(() => Number(draws.uniform() < 0.5));
    const runs = range(200).map(() => [
      evaluation(),
      range(20)
        .map(evaluation)
        .sort((a, b) => mean(b) - mean(a))[0],
    ]);
    const falseGains = (picks) =>
      mean(runs.map(([first, best]) => Number(direction(pairedChange(first, best, picks)) > 0)));
    expect(falseGains(20)).toBeLessThan(0.05);
    expect(falseGains(1)).toBeGreaterThan(0.1);
  });
});

test("the chance of a spread between groups is that of SciPy's f_oneway", () => {
  expect(chanceOfSpread(JSON.parse("[[0, 0, 1, 0], [1, 1, 0.5], [1, 0, 1, 1, 1]]"))).toBeCloseTo(0.1648539855, 8);
  expect(chanceOfSpread([Array(5000).fill(0), [...Array(5000).fill(1), 0]])).toBe(0);
});

test.each([
  [[[4, 2]], { messages: [] }, [], "GRPO-MA, with K = 4 first turns a prompt and M = 2 continuations after a result"],
  [[[4, 2]], {}, [], "GRPO-MA, with K = 4 thoughts a prompt and M = 2 answers a thought"],
  [[[3, 2, 3]], {}, [], "K = 3 thoughts a prompt and M = 2 × 3 answers"],
  [[[8], [6]], {}, [{ step: 1, thoughts: 12 }], "GRPO, with 6 to 12 responses a prompt"],
])("a page gives the shape of the trees %j, whatever the settings say", (shapes, turn, metrics, words) => {
  const rollouts = shapes.map((widths) => {
    const tree = generatedTree(widths, String);
    return { step: 1, row: 0, tree: { ...tree, children: tree.children.map((node) => ({ ...node, ...turn })) } };
  });
  const folder = writeRun(scratch(), { think: false, thoughts: "auto" }, { metrics, rollouts });
  expect(readFileSync(writeReport(folder).report, "utf8")).toContain(words);
});

describe("a run's opening sentences", () => {
  test("give the gain with an interval, and a wider one for the best checkpoint", () => {
    // ttest_1samp([1] * 14 + [0] * 26 + [1, -1], 0).confidence_interval(), and with 20 ones at a level of 0.975.
    const text = judged({ 0: right(10), 2: right(30), 4: right(24) });
    expect(text).toContain(
      "The model got better. Held-out accuracy went from 0.250 before training to 0.600 at step 4. That is +0.350 (95% interval +0.169 to +0.497) on 40 rows. Use checkpoint-2.",
    );
    // Only the evaluation that the page shows is counted.
    expect(text.match(/\d+ got better and \d+ got worse/g)).toEqual(["20 got better and 0 got worse"]);
    expect(text).toMatch(/picked from 2 evaluations on these same rows.* \+0.500 \(95% interval \+0.278 to \+0.674\)/);
  });

  test.each([
    [{ 0: right(10), 2: right(12) }, /^The model scores better, though by no more than noise could explain/],
    [{ 0: [0, 0, 0], 2: [1, 1, 1] }, /no more than noise.* to \+1.000\).*Hold out more rows. With 3/],
    [
      { 0: right(30), 2: right(10) },
      /^The run made the model worse\. .*Keep the model that you began with.*The score got worse.*--learning-rate 3e-6 --prompts-per-step 2/,
    ],
    [{ 0: right(30), 2: right(29) }, /^The run made the model worse, though by no more than noise/],
    [{ 0: right(10), 2: right(30), 4: right(0) }, /^The run ended worse than it began\. .*Use checkpoint-2/],
    [{ 0: right(10), 2: right(10) }, /^The score ended where it began.*Keep the model that you began with/],
    [{ 0: right(1), 2: right(10), 4: right(20) }, /The last evaluation was the best.*--resume --max-steps 8/],
  ])("case %#", (accuracies, sentences) => expect(judged(accuracies)).toMatch(sentences));

  test.each([
    [40, true, "training rows"],
    [3, true, "evaluation rows (3 of them training rows)"],
    [0, false, "evaluation rows (not known to be held out)"],
  ])("call no row held out if %i were trained on (all known: %s)", (trained, isComplete, name) => {
    const rows = { training: "0", evaluation: [{ set: "", count: 40, trained }], isComplete };
    const folder = writeEvaluatedRun(scratch(), { 0: right(10), 2: right(30) }, { rows });
    expect(opening(folder)).toContain(`The model scores better on ${name}. On ${name}, accuracy went from 0.250`);
    expect(readFileSync(join(folder, "report.html"), "utf8")).not.toMatch(/held-out (rows|accuracy|score)/i);
  });

  test("compare nothing across an edit of the rewards, and no chart joins the two sides", () => {
    const accuracies = { 0: right(0), 2: right(10), 4: right(40), 6: right(30) };
    const folder = writeEvaluatedRun(scratch(), accuracies, { rewardsEditedAt: 2 });
    const text = opening(folder);
    expect(text).toMatch(
      /^The rewards were edited after step 2, so it is not known.* is 0.750 at step 6.*Use checkpoint-4/,
    );
    expect(text).not.toMatch(/before training|step 0/);
    const page = readFileSync(join(folder, "report.html"), "utf8");
    const [, chart] = page.match(/aria-label="Evaluation accuracy by step".*?data-chart="(.*?)"/s);
    expect(JSON.parse(chart.replaceAll("&#34;", '"')).lines.map(({ x }) => x.join())).toEqual(["0,2", "4,6"]);
    expect(page).not.toContain("Before training");
  });

  test("follow a score for which lower is better", () => {
    expect(judged({ 0: right(30), 2: right(10) }, { greaterIsBetter: false })).toMatch(
      /^The model got better.*-0.500.*20 got better/,
    );
    expect(judged({ 0: right(10), 2: right(30) }, { greaterIsBetter: false })).not.toMatch(/fell/);
  });

  test("lend no interval to a task's own metric", () => {
    const logs = { eval: [0, 2].map((step) => ({ step, f1: step / 10 })) };
    expect(judged({ 0: right(10), 2: right(30) }, { metricForBestModel: "f1" }, logs)).toMatch(
      /^The model scores better on the held-out rows.*\+0.200. It has no interval.*reward changed by \+0.500 \(95%/,
    );
  });

  test("say when accuracy is really the total reward", () => {
    const withReward = (name) =>
      judged({ 0: [0], 1: [1] }, {}, { metrics: [{ step: 1, [`rewards/${name}/mean`]: 1 }] });
    expect(withReward("json")).toContain("total reward stands in");
    expect(withReward("accuracy")).not.toContain("total reward");
  });

  test("make do with the logs of a run that kept no rows", () => {
    expect(opening(writeRun(scratch(), {}, learningLogs(40)))).toMatch(
      /^The model scores better on the held-out rows.*no interval.*mean reward was .* over the first 10 steps .*95% interval \+/,
    );
    const stored = scratch("stored");
    cpSync(fixture("runs", "format-1"), stored, { recursive: true });
    expect(opening(stored)).toMatch(/^The score ended where it began.*The best checkpoint, checkpoint-3/);
    truncateSync(join(stored, "checkpoint-3/adapter_model.safetensors"), 100);
    expect(opening(stored)).toMatch(/no checkpoint to use. Passing over checkpoint-3 .*damaged/);
  });

  test("say that a run is unfinished, and claim nothing from one evaluation", () => {
    const logs = { ...learningLogs(20), eval: [{ step: 0, accuracy: 0.25 }] };
    expect(opening(writeRun(scratch(), { maxSteps: 50 }, logs))).toMatch(
      /step 20 of 50.*not known.*was 0.250.*no checkpoint yet/,
    );
  });

  test("call a run unfinished if its last evaluation is missing, and recommend no checkpoint of it", () => {
    const metrics = range(4, 1).map((step) => ({ step }));
    const folder = writeEvaluatedRun(scratch(), { 0: right(10), 2: right(12) }, {}, { metrics });
    const text = opening(folder);
    expect(text).toMatch(/^This run has not finished: step 4, its last, has not been evaluated.*So far, the model/);
    expect(text).toContain(`grpo-ma train --out ${folder} --resume`);
    expect(text).not.toMatch(/Use checkpoint|export/);
  });

  test("say when the last step was evaluated but not saved", () => {
    const folder = writeEvaluatedRun(scratch(), { 0: right(10), 2: right(12), 4: right(11) });
    rmSync(join(folder, "checkpoint-4"), { recursive: true });
    expect(opening(folder)).toMatch(/no checkpoint of step 4, the last.*--resume/);
  });

  test.each([
    [0, 0, "but not"],
    [2, 1, "but not"],
    [0, 1, "though not clearly"],
  ])("credit a warm-up with its format while %i and then %i rows are right", (before, after, words) => {
    const config = { command: "sft", data: "/my data.jsonl", where: { kind: ["a", "b"] }, validationSplit: 40 };
    const accuracies = { 0: right(before), 2: right(after), 4: right(after) };
    const folder = writeEvaluatedRun(scratch(), accuracies, config, {}, (row, step) => ({
      format: Number(row < 10 * step),
    }));
    rmSync(join(folder, "best.json"));
    const text = opening(folder);
    expect(text).toContain(
      `The model got better at format, ${words} at accuracy. On the held-out rows, format rose from 0.000 to 1.000`,
    );
    expect(text).toContain(
      `grpo-ma train --model ${folder}/checkpoint-4 --task math --data '/my data.jsonl' --where 'kind=a' --where 'kind=b' --validation-split 40 --out ${folder}-grpo`,
    );
    expect(text).not.toMatch(/Keep the model|score got worse/);
  });

  test("mention a plateau, and not a steady rise", () => {
    const over = (counts) => judged(Object.fromEntries(counts.map((count, i) => [10 * i, right(count)])));
    const level = over([4, 20, 30, 29, 30, 29, 31]);
    expect(level).toMatch(/level since step 20: it stayed between 0.725 and 0.775 for 40 steps.*--max-steps 20/);
    expect(level).not.toContain("more steps may help");
    expect(over([4, 8, 13, 17, 22, 26, 31])).not.toContain("level");
  });

  test("do not call a small but clear rise a plateau", () => {
    const of300 = (count) => range(300).map((row) => Number(row < count));
    const endingAt = (last) => judged({ 0: of300(115), 100: of300(279), 200: of300(276), 300: of300(last) });
    expect(endingAt(281)).toContain("level since step 100");
    expect(endingAt(294)).not.toContain("level");
  });

  test("name the kinds of row that fail, by the column that tells most", () => {
    const kinds = ["sums", "dates", "units", "names", "joins", "ratios"];
    const fields = (row) => ({ data: { half: row < 72, id: row, meta: { kind: kinds[row % 6] } } });
    const grouped = (isRight) =>
      opening(
        writeEvaluatedRun(
          scratch(),
          { 0: Array(144).fill(0), 2: range(144).map((row) => Number(isRight(row))) },
          {},
          {},
          fields,
        ),
      );
    expect(grouped((row) => row % 3 === 0 && row > 0)).toContain(
      'Some kinds of row do worse than others. By meta.kind, accuracy at step 2 is 0 of 24 for "dates", 0 of 24 for "joins", 0 of 24 for "ratios", and 0 of 24 for "units", against 47 of 48 for the other rows.',
    );
    expect(grouped((row) => row % 5 === 0)).toContain("kinds of row differ by no more than noise");
    expect(grouped(() => true)).not.toContain("kinds of row");
  });

  test.each([
    [() => ({}), []],
    [
      () => ({ frac_reward_zero_std: 0.9, no_zero_rate: 0.1 }),
      [/flat.*90%.*no success.*--num-generations 8 --resample-rounds 2/],
    ],
    [() => ({ frac_reward_zero_std: 0.9, no_zero_rate: 1, "rewards/accuracy/mean": 0.95 }), [/harder rows/]],
    [(step) => ({ frac_reward_zero_std: Number(step < 20), "thoughts/unclosed_ratio": Number(step < 20) }), []],
    [
      () => ({ "thoughts/unclosed_ratio": 0.4, "completions/clipped_ratio": 0.3 }),
      [/40%.*--max-thought-tokens 1536/, /30%.*--max-answer-tokens 512/],
    ],
    [
      (step) => ({ "rewards/a/mean": 0, "rewards/a/std": 0, "rewards/b/mean": 0.5, "rewards/b/std": step % 2 }),
      [/reward a was always 0/],
    ],
    [(step) => ({ "completions/mean_length": 10 * step }), [/from 55 tokens .* to 355/]],
    [(step) => ({ reward: Math.min(step, 15) / 15 }), [/training reward has been level since step 20.*--max-steps 20/]],
    [(step) => ({ reward: step / 40 }), []],
    [(step) => ({ grad_norm: step === 7 ? 100 : 1 }), [/spiked in 1 step,.*--prompts-per-step 2/]],
  ])("advise on what the logs show, and on nothing else: case %#", (logged, wanted) => {
    const metrics = range(40, 1).map((step) => ({ step, ...logged(step) }));
    const page = readFileSync(
      writeReport(writeRun(scratch(), {}, { metrics, eval: [{ step: 0, accuracy: 0 }] })).report,
      "utf8",
    );
    const tips = (page.match(/<li>.*?<\/li>/gs) ?? []).map((tip) => tip.replace(/<.*?>/g, "").replace(/\s+/g, " "));
    expect(tips).toEqual(wanted.map((words) => expect.stringMatching(words)));
  });

  test("say whether more answers a thought pay", () => {
    const draws = new Draws(["answers"]);
    const run = (between, within, config = {}, trees = 40, answers = 4) => {
      const node = (length) => ({ tokens: range(length).map(() => draws.uniform()), logprobs: Array(length).fill(-9) });
      const thought = (value) => ({
        ...node(50),
        children: range(answers).map(() => ({ ...node(2), reward: value + within * draws.normal() })),
      });
      const rollouts = range(trees, 1).map((step) => ({
        step,
        tree: { tokens: range(10), children: range(4).map(() => thought(between * draws.normal())) },
      }));
      const examples = [{ step: 1, row: 0, tree: { children: [] } }];
      return writeRun(scratch(), config, { ...learningLogs(10), rollouts, examples });
    };
    const reasoned = (folder) => {
      const pattern =
        /(do not )?pay here\. Judged by 40 trees.* ([\d.]+) times the signal over noise for ([\d.]+) times the cost.*--thoughts \d+ --answers (\d+)/;
      const [, not, signal, cost, answers] = opening(folder).match(pattern);
      return { pays: !not, signalOutweighsCost: Number(signal) > Number(cost), advisesMore: Number(answers) > 1 };
    };
    expect(Object.values(reasoned(run(0.2, 1)))).toEqual([true, true, true]);
    expect(Object.values(reasoned(run(1, 0.01)))).toEqual([false, false, false]);
    // Nearly all the variance lies within thoughts here, but a response costs too much to score.
    expect(Object.values(reasoned(run(0.2, 1, { autoRewardCost: 1e4 })))).toEqual([false, false, false]);
    expect(opening(run(0.2, 1, {}, 3))).toMatch(/cannot tell whether more answers a thought pay: fewer than 8/);
    expect(opening(run(0.2, 1, {}, 40, 1))).toMatch(/each thought had one answer/);
    const damaged = run(0.2, 1);
    appendFileSync(join(damaged, "rollouts.jsonl"), "{\n");
    expect(opening(damaged)).toMatch(/pay here\. Judged by 40 trees.*damaged line .*rollouts.jsonl.*not valid JSON/);
  });
});

describe("a comparison's conclusion", () => {
  const conclusions = (arms, config = () => ({})) => {
    const run = (name) => (accuracy) => [
      config(name),
      { metrics: [{ step: 1, step_time: 1 }], eval: [{ step: 1, accuracy }] },
    ];
    const runs = Object.entries(arms).map(([name, scores]) => [name, scores.map(run(name))]);
    return writeReport(writeStudy(scratch(), Object.fromEntries(runs))).comparison.conclusions;
  };
  const [a, near, far] = [
    [0.1, 0.5, 0.3],
    [0.2, 0.5, 0.4],
    [0.4, 0.81, 0.62],
  ];

  test.each([
    // ttest_rel(far, a).confidence_interval() is 0.310 ± 0.025. Unpaired, it would hold 0.
    [{ a, far }, "far leads, beyond noise. It has 0.610, and is ahead of a by 0.310 ± 0.025."],
    [{ a, near }, "no difference is beyond noise. near has the best mean"],
    [
      { a, far, farther: [0.5, 0.75, 0.7] },
      "no arm leads all the others. farther has the best mean, 0.650. Beyond noise, far is ahead of a.",
    ],
    [{ a: [0.1], b: [0.9] }, "two or more seeds"],
    // The sign test gives 2 / 2^6 = 0.031 for six equal leads, and 0.063 for five.
    [
      { a: Array(3).fill(0.548), b: Array(3).fill(0.926) },
      "b is ahead of a by 0.378 with each of 3 seeds. Equal leads give no measure of the noise, so it takes 6 seeds",
    ],
    [{ a: Array(6).fill(0.548), b: Array(6).fill(0.926) }, "b leads, beyond noise"],
    // These leads have a mean of 0.0667 and a deviation of 0.0577. t(4) / √5 = 1.24, and t(5) / √6 = 1.05.
    [{ a, near }, "It would take about 6 seeds"],
    [{ a }, "nothing to compare"],
  ])("of %j", (arms, words) => expect(conclusions(arms)[0]).toContain(words));

  test("names an arm that was scored on training rows, and leaves out runs whose rewards were edited", () => {
    const rows = { training: "0", evaluation: [{ set: "", count: 9, trained: 9 }], isComplete: true };
    expect(conclusions({ a, far }, (name) => (name === "far" ? { rows } : {})).slice(2)).toEqual([
      "far was scored on training rows, so it may do less well on new rows.",
    ]);
    const said = conclusions({ a, far }, (name) => (name === "far" ? { rewardsEditedAt: 1 } : {}));
    expect([said[0], said[2]]).toEqual([
      expect.stringContaining("nothing to compare"),
      "far, seed 0, is left out, because its rewards were edited after step 1.",
    ]);
  });

  test("asks more of a lead among more arms", () => {
    // ttest_rel(b, a) has p = 0.03.
    const b = [0.17, 0.6, 0.43];
    expect(conclusions({ a, b })[0]).toContain("b leads");
    expect(conclusions({ a, b, c: [0.6, 0.1, 0.3] })[0]).toMatch(
      /b is ahead of a by .* widened for 3 pairs of arms, so it takes 4 seeds/,
    );
  });

  test("follows a score for which lower is better, and warns of arms with other rows", () => {
    const config = (name) => ({ greaterIsBetter: false, digests: { data: "0", evalData: name } });
    expect(conclusions({ a, far }, config)).toEqual([
      expect.stringContaining("By lowest accuracy at step 1, a leads"),
      expect.stringContaining("after 1.0 seconds of training, a leads"),
      expect.stringContaining("not all evaluated on the same rows"),
    ]);
  });
});

test("a report replaces an earlier report, and no other file", () => {
  const study = writeStudy(scratch(), { a: [[{}, learningLogs(10)]] });
  const out = scratch("page.html");
  const { plot } = writeReport(study, out);
  expect(writeReport(study, out).plot).toBe(plot);
  for (const path of [plot, out]) {
    writeFileSync(path, "mine");
    expect(() => writeReport(study, out)).toThrow(`${path} already exists and is not a report`);
    expect(readFileSync(path, "utf8")).toBe("mine");
  }
});
