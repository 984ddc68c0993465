import { appendFileSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import sharp from "sharp";
import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { z } from "zod";
import { sft, train } from "../../dist/index.js";
import { History } from "../../dist/report/history.js";
import { writeReport } from "../../dist/report/write.js";
import { evaluatedRowsPath, writeEvaluatedRows } from "../../dist/run/evaluated-rows.js";
import { sampleLines } from "../../dist/run/logs.js";
import { range } from "../../dist/util/numbers.js";
import { dataFile, file, fixture, lines, scratch } from "../support/files.js";
import { CHROMIUM, generatedTree, launch, learningLogs, open, writeLongRun, writeRun } from "../support/reports.js";
import { familyRun, ROWS, smallRun } from "../support/runs.js";

const HOSTILE = `</script></template></title><!-- "'><img src=x.png onerror=alert(1)><script>alert(2)</script> &lt; $& \u2028`;

const example = (tree, more = {}) => ({
  step: 1,
  row: 0,
  messages: [],
  images: [],
  truth: [],
  marks: [],
  tree,
  ...more,
});

describe("reading a run", () => {
  const steps = (norms) => norms.map((grad_norm, i) => ({ step: i + 1, grad_norm, step_time: i + 1 }));

  test("counts as spikes the norms above 10 times the mean, and those that are not finite", () => {
    const spikes = (norms) =>
      new History(writeRun(scratch(), {}, { metrics: steps(norms) })).diagnostics().gradientSpikes;
    // Among nineteen norms of 1, a norm of 19 is just 10 times the mean.
    expect([19, 19.1, null].map((norm) => spikes([...Array(19).fill(1), norm]))).toEqual([0, 1, 1]);
    expect(spikes([0, 0, 0])).toBe(0);
  });

  test("skips a last line that is cut anywhere, even inside a character", () => {
    const folder = writeRun(scratch(), {}, { metrics: steps([1, 2]) });
    const [path, last] = [join(folder, "metrics.jsonl"), Buffer.from('{"step":3,"rewards/é/mean":12}')];
    const whole = readFileSync(path);
    const stepsWith = (length) => {
      writeFileSync(path, Buffer.concat([whole, last.subarray(0, length)]));
      return new History(folder).steps;
    };
    expect(range(last.length + 1).map(stepsWith)).toEqual([...Array(last.length).fill(2), 3]);
  });

  test.each([
    ['{"step": 3,\n', /metrics.jsonl, line 3 is not valid JSON/],
    ['{"step": 3, "loss": "low"}\n', /metrics.jsonl, line 3: loss/],
    ['{"step": 3\r{"step": 4}\r', /line 3 is not valid JSON/],
    ['{"step": 2}\n', /line of step 2 that is out of order/],
  ])("leaves out %j, names it, and reads on", (line, message) => {
    const folder = writeRun(scratch(), {}, { metrics: steps([1, 2]) });
    appendFileSync(join(folder, "metrics.jsonl"), line);
    appendFileSync(join(folder, "metrics.jsonl"), '\n{"step": 5}\n');
    expect(readFileSync(writeReport(folder).report, "utf8").match(/<p id="damage">.*?<\/p>/s)[0]).toMatch(message);
    expect(new History(folder).steps).toBe(5);
  });

  test("samples a large log from first to last, without reading the lines between", () => {
    const line = (step) =>
      step === 1000 ? "damaged" : JSON.stringify({ step, pad: "é".repeat(step % 1000 ? 50 : 3e5) });
    const path = file("log.jsonl", `${range(999, 1).map(line).join("\n")}\n{"step": 10`);
    const sampled = (bytes) => sampleLines(path, z.object({ step: z.int() }), 5, bytes).map(({ step }) => step);
    expect(sampled(1e9)).toEqual([1, 251, 501, 750]);
    appendFileSync(path, `\n${range(999, 1001).map(line).join("\n")}\n`);
    const spread = sampled(1e4);
    expect(spread.map((step) => Math.round(step / 100))).toEqual([0, 5, 10, 15, 20]);
  });

  test("refuses another kind of folder, and a name that is not a page's", () => {
    expect(() => writeReport(scratch())).toThrow(/not the folder of a run or a comparison/);
    const folder = writeRun(scratch(), {}, learningLogs(10));
    expect(() => writeReport(folder, join(folder, "metrics.jsonl"))).toThrow(/must end in .html/);
    expect(lines(folder, "metrics.jsonl")).toHaveLength(10);
    expect(writeReport(folder, join(folder, "new/a.html"))).toEqual({ report: join(folder, "new/a.html") });
    expect(existsSync(join(folder, "report.html"))).toBe(false);
  });
});

describe.skipIf(!CHROMIUM)("in Chromium", () => {
  let browser = null;
  beforeAll(async () => {
    browser = await launch();
  }, 60_000);
  afterEach(() => Promise.all(browser.contexts().map((context) => context.close())));
  afterAll(() => browser?.close());

  const view = (folder) => open(browser, writeReport(folder).report);
  const texts = (page, selector) => page.locator(selector).allTextContents();
  const drawn = (page) => texts(page, "figure:has(canvas) h3");

  test("a run of 10,000 steps shows every chart, and keeps its one spike", async () => {
    const { page, faults } = await view(writeLongRun(scratch()));
    expect(await drawn(page)).toEqual([
      ...["Training reward", "Evaluation accuracy"].flatMap((name) => [`${name} by step`, `${name} by time`]),
      ...["Gradient spikes", "Reward variance between and within thoughts", "What the groups can teach", "Each reward"],
    ]);
    const coloured = await page.$$eval("canvas", (all) =>
      all.map((canvas) => {
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        return data.filter((red, i) => i % 4 === 0 && data[i + 3] > 200 && Math.abs(red - data[i + 2]) > 60).length;
      }),
    );
    expect(Math.min(...coloured)).toBeGreaterThan(300);
    const [{ x, y }] = JSON.parse(await page.getAttribute('[aria-label="Gradient spikes"]', "data-chart")).lines;
    expect(x.filter((_, i) => y[i] > 10)).toEqual([3333]);
    const logged = learningLogs(10_000).metrics;
    const [reward] = JSON.parse(await page.getAttribute('[aria-label="Training reward by step"]', "data-chart")).lines;
    expect(reward.x.length).toBeLessThan(1100);
    expect(reward.y).toEqual(reward.x.map((step) => Number(logged[step - 1].reward.toPrecision(6))));
    expect(await page.locator("nav option").count()).toBe(110);
    await page.getByText("Every logged metric").click();
    await page.waitForSelector('[aria-label="answers/kl"] canvas');
    expect(faults).toEqual([]);
  });

  test("a real run shows its trees, and an SFT run its loss", async () => {
    const { out } = await train(smallRun({ evalData: dataFile(ROWS) }));
    const { page, faults } = await view(out);
    const [before, after] = lines(out, "eval.jsonl").map(({ accuracy }) => accuracy.toFixed(3));
    expect(await page.textContent("#outcome")).toMatch(
      new RegExp(`${before} before training to ${after} .*interval .* on 5 rows`),
    );
    expect(await page.locator(".sides .text").count()).toBe(2 * ROWS.length);
    await page.selectOption("#trees nav select", { index: 0 });
    expect(await texts(page, "#tree .advantage")).toHaveLength(3 + 3 * 2);
    const [thought] = lines(out, "rollouts.jsonl")[0].tree.children;
    expect((await texts(page, "#tree .advantage")).slice(0, 3).map(Number)).toEqual(
      [thought, ...thought.children].map(({ advantage }) => expect.closeTo(advantage, 2)),
    );
    const { model, task, device } = smallRun();
    const data = dataFile([{ question: "a", completion: "b" }]);
    const taught = await view((await sft({ model, task, device, data, out: scratch("sft"), maxSteps: 2 })).out);
    expect(await drawn(taught.page)).toEqual(["Training loss by step", "Training loss by time", "Gradient spikes"]);
    expect(await texts(taught.page, ".verdict p b")).toEqual([
      "No rows were held out, so it is not known whether the model got better.",
      "Use checkpoint-2.",
    ]);
    expect([...faults, ...taught.faults]).toEqual([]);
  });

  test("a run on images shows each held-out row's picture, marks and whole prompt, and each tree's gold answer", async () => {
    const rows = ["tiny.png", "palette.png"].map((name, i) => ({
      question: `Where is ${i}?`,
      answer: `gold ${i}`,
      image: fixture("images", name),
    }));
    const marks = () => [{ shape: "points", role: "truth", points: [[1, 1]] }];
    const task = { ...smallRun().task, coordinates: true, marks };
    const data = dataFile(rows);
    const { out } = await train(
      familyRun("qwen2_5_vl", { task, data, evalData: data, maxSteps: 1, trainVisionTower: false }),
    );
    const { page, faults } = await view(out);
    expect([await page.locator("#rows image").count(), await page.locator("#rows .sides .truth").count()]).toEqual([
      2, 4,
    ]);
    expect(await page.locator("#rows article > .text").first().textContent()).toMatch(
      /^Where is 0\?\nCoordinates run from/,
    );
    expect([await texts(page, "#tree .fields .text"), faults]).toEqual([
      expect.arrayContaining([expect.stringMatching(/^gold \d$/)]),
      [],
    ]);
  });

  test("a stored image run, which has no evaluated rows, shows its pictures", async () => {
    const { report } = writeReport(fixture("runs", "format-1"), scratch("stored.html"));
    const { page, faults } = await open(browser, report);
    expect(await page.locator("#tree image").count()).toBeGreaterThan(0);
    expect([await page.locator("#rows").count(), faults]).toEqual([0, []]);
  });

  test("a run with no step, or one, opens", async () => {
    const empty = await view(writeRun(scratch(), { maxSteps: 5 }, {}));
    expect(await texts(empty.page, "main > h2")).toEqual(["No step has ended yet"]);
    expect(await empty.page.textContent(".verdict")).toMatch(
      /has not finished: it is at step 0 of\s5.*no checkpoint yet/s,
    );
    const single = await view(
      writeRun(scratch(), {}, { metrics: [{ step: 1, reward: 0, grad_norm: 0, step_time: 1 }] }),
    );
    expect(await drawn(single.page)).toHaveLength(3);
    expect([...empty.faults, ...single.faults]).toEqual([]);
  });

  test("trees of any depth can be stepped through", async () => {
    const examples = [[2], [2, 1, 2]].map((widths) => example(generatedTree(widths, (path) => path.join())));
    const { page } = await view(writeRun(scratch(), {}, { examples }));
    expect((await texts(page, ".node .text")).join(" ")).toBe("1 1,1 1,1,1 1,1,2 2 2,1 2,1,1 2,1,2");
    await page.click("#earlier");
    await page.click("#earlier");
    expect(await texts(page, ".node header")).toEqual(["Response 1+0.75", "Response 2-0.75"]);
  });

  test("sibling turns of an episode are named as alternatives", async () => {
    const tree = generatedTree([2, 1], String);
    for (const node of tree.children) node.messages = [{ role: "assistant", content: "Hello" }];
    const { page } = await view(writeRun(scratch(), {}, { examples: [example(tree)] }));
    expect((await texts(page, ".node header b:first-child")).join()).toBe(
      "Opening 1,Continuation 1.1,Opening 2,Continuation 2.1",
    );
  });

  test("marks lie on the picture in its original pixels, in their role's colour", async () => {
    const grey = sharp({ create: { width: 20, height: 10, channels: 3, background: "#808080" } });
    const images = [{ width: 2000, height: 1000, jpeg: (await grey.jpeg().toBuffer()).toString("base64") }];
    const dot = (role, x) => [{ shape: "points", role, points: [[x, 500]] }];
    const truth = [{ shape: "box", role: "truth", points: JSON.parse("[[200, 100], [1800, 900]]") }];
    const shown = example(generatedTree([1, 2], String), {
      images,
      truth,
      marks: [dot("success", 500), dot("failure", 1500)],
    });
    const { page, faults } = await view(writeRun(scratch(), {}, { examples: [shown] }));
    const colours = async (index) => {
      const shot = sharp(await page.locator(".node svg").nth(index).screenshot());
      const { data, info } = await shot.removeAlpha().raw().toBuffer({ resolveWithObject: true });
      return [0.1, 0.25, 0.75].map((share) => {
        const at = 3 * (Math.floor(info.height / 2) * info.width + Math.floor(share * info.width));
        return data.toString("hex", at, at + 3);
      });
    };
    expect(await colours(0)).toEqual(["00c8ff", "00dc00", "808080"]);
    expect(await colours(1)).toEqual(["00c8ff", "808080", "ff0000"]);
    expect(faults).toEqual([]);
  });

  test("a model's and a user's text stays text", async () => {
    const tree = generatedTree([1, 1], (path) => (path.length === 1 ? HOSTILE : `\0\x1b${"a".repeat(1e5)}`));
    tree.children[0].children[0].rewards[HOSTILE] = 1;
    const folder = writeRun(
      scratch("<img src=x>"),
      { model: HOSTILE, metricForBestModel: HOSTILE, [HOSTILE]: HOSTILE },
      {
        metrics: [1, 2].map((step) => ({ step, step_time: 1, [`rewards/${HOSTILE}/mean`]: 1, "rewards/b/mean": 0 })),
        eval: [0, 2].map((step) => ({ step, [HOSTILE]: 1 })),
        examples: [example(tree, { messages: [{ role: HOSTILE, content: HOSTILE }] })],
      },
    );
    const hostileRow = { set: HOSTILE, row: 0, place: HOSTILE, data: { [HOSTILE]: HOSTILE }, answer: "", reward: 1 };
    const said = {
      messages: [{ role: HOSTILE, content: HOSTILE }],
      completion: HOSTILE,
      rewards: { [HOSTILE]: 1, b: 0 },
    };
    for (const step of [0, 2])
      writeEvaluatedRows(evaluatedRowsPath(folder, step), [() => ({ ...hostileRow, ...said })]);
    const { page, faults } = await view(folder);
    expect(await texts(page, ".sides .text")).toEqual([HOSTILE, HOSTILE]);
    expect(await page.textContent("#outcome")).toContain(HOSTILE);
    const [prompt, thought, answer] = await texts(page, "#tree .text");
    expect([prompt, thought]).toEqual([HOSTILE, HOSTILE]);
    expect(answer).toMatch(/^␀␛a{4998}\n\[90,002 characters left out\]\na{5000}$/);
    for (const selector of [".u-label", "td", ".prompt p"]) expect(await texts(page, selector)).toContain(HOSTILE);
    expect(await page.title()).toBe("<img src=x> · grpo-ma");
    expect([await page.locator("img").count(), await page.locator("script").count(), faults]).toEqual([0, 4, []]);

    // Were any markup to get through, the page's policy would still stop it.
    writeFileSync(join(folder, "other.png"), "");
    const blocked = await page.evaluate(() => {
      const directives = [];
      document.addEventListener("securitypolicyviolation", (event) => directives.push(event.effectiveDirective));
      document.body.insertAdjacentHTML("beforeend", '<img src="other.png" onerror="alert(3)">');
      return new Promise((done) => setInterval(() => directives.length >= 2 && done(directives), 10));
    });
    expect(blocked.sort()).toEqual(["img-src", "script-src-attr"]);
  });

  test("a comparison shows its arms' names as text, in the page and in the plot, and links to its runs", async () => {
    const [out, name] = [scratch(), "</text><b>&#?%\"'"];
    const runs = [0, 1].map((seed) =>
      writeRun(join(out, "text-b", `seed-${seed}`), { seed }, learningLogs(20, { seed })),
    );
    const arms = [name, "later"].map((name) => ({ name, command: "train" }));
    writeFileSync(
      join(out, "study.json"),
      JSON.stringify({ formatVersion: 1, metric: "accuracy", seeds: [0, 1], arms }),
    );
    for (const run of runs) writeReport(run);
    const { report, plot } = writeReport(out, scratch("elsewhere/a.html"));
    const { page, faults } = await open(browser, report);
    expect(await drawn(page)).toHaveLength(8);
    expect(await texts(page, "td")).toEqual(expect.arrayContaining([name, "not begun"]));
    await page.locator(".u-series th", { hasText: name }).first().click();
    expect(await page.locator(".u-off.u-series").count()).toBe(3);
    expect(faults).toEqual([]);
    await page.locator("a").last().click();
    await page.waitForURL(/seed-1/);
    expect(await texts(page, "h1")).toEqual([`${name}, seed 1`]);
    const drawing = await open(browser, plot);
    expect(await texts(drawing.page, "text")).toContain(name);
    expect(await drawing.page.locator("polygon").count()).toBe(2);
  });
});
