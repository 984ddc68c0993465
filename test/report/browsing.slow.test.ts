import { join } from "node:path";
import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { report } from "../../dist/index.js";
import { range } from "../../dist/util/numbers.js";
import { scratch } from "../support/files.js";
import {
  CHROMIUM,
  generatedTree,
  launch,
  learningLogs,
  open,
  writeEvaluatedRun,
  writeRun,
  writeStudy,
} from "../support/reports.js";

const PHONE = { viewport: { width: 390, height: 800 }, hasTouch: true };

const examples = [
  [1, "Add two apples", [0, 0]],
  [2, "Add three pears", [0, 1]],
  [3, "Halve the APPLES", [1, 1]],
  [4, "Count the plums", [0.0004, 0]],
].map(([step, content, rewards]) => ({
  step,
  row: 10 * step,
  messages: [{ role: "user", content }],
  tree: { children: rewards.map((reward) => ({ text: "apples", advantage: 0, reward })) },
}));

/** The reward is 1 at every third step, and 0 between, so no average equals a logged value. */
const ragged = range(60, 1).map((step) => ({
  step,
  step_time: 1,
  reward: Number(step % 3 === 0),
  num_tokens: 123457 * step ** 2,
}));

/** Both arms go from 0 to 1 in ten steps. */
const straight = (step_time, widths) => ({
  rollouts: [{ step: 1, row: 0, tree: generatedTree(widths, String) }],
  metrics: range(10, 1).map((step) => ({ step, step_time, reward: step })),
  eval: [0, 5, 10].map((step) => ({ step, accuracy: step / 10 })),
});
const study = () =>
  writeStudy(scratch("study"), {
    quick: [[{}, straight(1, [16])]],
    slow: [[{}, straight(4, [4, 2, 3])]],
  });

describe.skipIf(!CHROMIUM)("a reader in Chromium", () => {
  let browser = null;
  beforeAll(async () => {
    browser = await launch();
  }, 60_000);
  afterEach(() => Promise.all(browser.contexts().map((context) => context.close())));
  afterAll(() => browser?.close());

  const view = async (folder, options) => open(browser, (await report({ folder })).report, options);
  const texts = (page, selector) => page.locator(selector).allTextContents();
  const chartOf = (page, title) => {
    const chart = page.locator(`[aria-label="${title}"]`);
    const legend = () => chart.locator(".u-series:not(.unlisted) .u-value").allTextContents();
    const at = async (share) => {
      await chart.locator(".u-over").scrollIntoViewIfNeeded();
      const { x, y, width } = await chart.locator(".u-over").boundingBox();
      return { x: x + 1 + share * (width - 2), y: y + 50 };
    };
    const hover = async (share) => {
      const { x, y } = await at(share);
      await page.mouse.move(x, y);
      await page.evaluate("new Promise(requestAnimationFrame)");
      return legend();
    };
    return { chart, legend, at, hover };
  };

  test("reads logged values off a chart, by mouse and by keyboard, and an average only under that name", async () => {
    const { page, faults } = await view(writeRun(scratch(), {}, { metrics: ragged }));
    const { chart, legend, hover } = chartOf(page, "Training reward by step");
    expect(await hover(29 / 59)).toEqual(["30", "1 (moving average 0.2)"]);
    await chart.press("ArrowRight");
    expect(await legend()).toEqual(["31", "0 (moving average 0.4)"]);
    for (const key of "++") await chart.press(key);
    expect([(await hover(0))[0], (await hover(1))[0]]).toEqual(["24", "38"]);
    for (const key of ["0", "Home"]) await chart.press(key);
    expect([(await legend())[0], (await hover(1))[0]]).toEqual(["1", "60"]);
    for (const key of ["Tab", "Enter"]) await page.keyboard.press(key);
    expect(await chart.locator(".u-series.u-off:not(.unlisted)").count()).toBe(1);
    expect(await page.textContent("#chart-help")).toMatch(/Mouse.*Touch.*pinch.*Keyboard/s);

    await page.getByText("Every logged metric").press("Enter");
    expect(await chartOf(page, "num_tokens").hover(0)).toEqual(["1", "123,457"]);
    expect(await chartOf(page, "reward").hover(29 / 59)).toEqual(["30", "1"]);
    expect(faults).toEqual([]);
  });

  test("on a phone reads and zooms by touch, has nothing cut, and gets light axes in dark mode", async () => {
    const config = { metricForBestModel: "accuracy", aVeryLongNameOfASetting: `/a${"/long/path".repeat(20)}` };
    const folder = writeEvaluatedRun(
      scratch(),
      { 0: [0, 1, 0, 1], 60: [1, 0, 1, 0] },
      config,
      { metrics: ragged, examples },
      (row) => ({
        data: { kind: "long".repeat(20 + (row % 2)) },
      }),
    );
    const { page, faults } = await view(folder, PHONE);
    const { chart, legend, at } = chartOf(page, "Training reward by step");
    const device = await page.context().newCDPSession(page);
    const touch = async (...moves) => {
      for (const [i, shares] of moves.entries()) {
        const touchPoints = await Promise.all(shares.map(async (share, id) => ({ id, ...(await at(share)) })));
        await device.send("Input.dispatchTouchEvent", { type: i ? "touchMove" : "touchStart", touchPoints });
      }
      await device.send("Input.dispatchTouchEvent", { type: "touchEnd", touchPoints: [] });
      return Number((await legend())[0]);
    };
    expect(await touch([0.5], [0.25], [0])).toBe(1);
    await touch([0.4, 0.6], [0.2, 0.8], [0, 1]);
    expect(await touch([0.5], [0.25], [0])).toBe(25);

    const axisInk = () =>
      chart.locator("canvas").evaluate((canvas) => {
        const { data } = canvas.getContext("2d").getImageData(0, canvas.height - 16, canvas.width, 16);
        const alphas = data.filter((_, i) => i % 4 === 3);
        return data[4 * alphas.indexOf(Math.max(...alphas))];
      });
    expect(await axisInk()).toBeLessThan(100);
    await page.emulateMedia({ colorScheme: "dark" });
    await expect.poll(axisInk).toBeGreaterThan(145);

    const cut = (shown) =>
      shown.$$eval("html, .scroll, .chart, nav, .controls, .node", (all) =>
        all.filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.className || box.tagName),
      );
    await page.getByText("Settings", { exact: true }).click();
    expect((await page.locator("#trees nav select").boundingBox()).width).toBeGreaterThan(350);
    expect([await cut(page), await cut((await view(study(), PHONE)).page), faults]).toEqual([[], [], []]);
  });

  test("finds trees by prompt and by reward, and Back and Forward keep picker and tree together", async () => {
    const { page, faults } = await view(writeRun(scratch(), {}, { ...learningLogs(10), examples }));
    const shows = (label) =>
      expect.poll(() => texts(page, "#trees nav option:checked, #tree h3")).toEqual([label, label]);
    const [first, second, last] = [
      "Step 1, row 10: mean reward 0",
      "Step 2, row 20: mean reward 0.5",
      "Step 4, row 40: mean reward 0.0002",
    ];
    await shows(last);
    await page.selectOption("#trees nav select", { index: 0 });
    await page.click("#later");
    await page.goto("about:blank");
    for (const [move, label] of [
      ["goBack", second],
      ["goBack", first],
      ["goBack", last],
      ["goForward", first],
      ["reload", first],
    ]) {
      await page[move]();
      await shows(label);
    }
    expect(await texts(page, "#tree .prompt .text")).toEqual(["Add two apples"]);

    const steps = async () => (await texts(page, "#trees nav option")).map((label) => label[5]).join("");
    await page.fill("#trees [name=words]", "apples");
    expect(await steps()).toBe("13");
    await page.fill("[name=least]", "0.5");
    expect([await steps(), await texts(page, "#tree .prompt .text")]).toEqual(["3", ["Halve the APPLES"]]);
    await page.check("[name=differs]");
    expect(await page.textContent("#tree")).toBe("No tree matches.");
    await page.goBack();
    await shows(last);
    await page.fill("[name=most]", "0.5");
    expect([await steps(), faults]).toEqual(["124", []]);
    await page.selectOption("[name=order]", "highest");
    expect(await steps()).toBe("241");
    await shows(second);

    const address = page.url();
    await page.goto("about:blank");
    await page.goto(address);
    await shows(second);
    await expect.poll(async () => (await page.locator("#tree").boundingBox()).y).toBeLessThan(800);
  });

  test("draws a score that stays at 0 on an axis up to 1", async () => {
    const { page } = await view(writeEvaluatedRun(scratch(), { 0: [0], 2: [0] }));
    await page.evaluate(() => {
      const { fillText } = CanvasRenderingContext2D.prototype;
      window.labels = [];
      CanvasRenderingContext2D.prototype.fillText = function (...words) {
        if (this.canvas.closest('[aria-label="Evaluation accuracy by step"]'))
          window.labels.push(Number(words[0]) || 0);
        fillText.apply(this, words);
      };
    });
    await page.setViewportSize({ width: 1000, height: 900 });
    // The largest label is that of the last step.
    await expect.poll(() => page.evaluate("Math.max(...labels)")).toBe(2);
  });

  test("sees the score by kind of row, worst first, and presses a kind to see its rows in either evaluation", async () => {
    const accuracies = { 0: [0, 0, 1, 0, 0, 0], 2: [1, 1, 0, 1, 0, 0], 4: [1, 0, 0, 0, 0, 0] };
    const kinds = ["sums", "dates", "<i>joins"];
    const folder = writeEvaluatedRun(scratch(), accuracies, {}, {}, (row) => ({ data: { kind: kinds[row % 3] } }));
    const { page, faults } = await view(folder);
    const cells = async () => (await texts(page, ".groups :is(th, td)")).join();
    const rows = async () => (await texts(page, "#rows .name")).map((name) => name.slice(4)).join("");
    expect(await cells()).toBe(
      "kind,rows,before,step 2,<i>joins,2,1 of 2,0 of 2,dates,2,0 of 2,1 of 2,sums,2,0 of 2,2 of 2",
    );
    await page.getByRole("button", { name: "dates" }).click();
    expect([await rows(), await page.textContent("#rows output")]).toEqual(["14", "2 of 6 rows, where kind is dates"]);
    await page.selectOption("[name=step]", "4");
    expect([await rows(), await cells()]).toEqual(["14", expect.stringContaining("dates,2,0 of 2,0 of 2")]);
    expect(await texts(page, ".sides .text")).toContain("Said at step 4");
    await page.getByRole("button", { name: "dates", pressed: true }).press("Enter");
    expect([await rows(), faults]).toEqual(["01234", []]);
  });

  test("searches, filters and sorts held-out rows, with the first and the best response side by side", async () => {
    const accuracies = { 0: [0, 0.5, 1, 0, 1, 0, 0], 2: [1, 0.25, 0, 1, 1, 0.5, 1], 4: [0, 0, 0, 0, 0, 0, 1] };
    const { page, faults } = await view(writeEvaluatedRun(scratch(), accuracies));
    const rows = async () => (await texts(page, "#rows .name")).map((name) => name.slice(4)).join("");
    expect(await rows()).toBe("01234");
    await page.getByText("Show more").click();
    expect([await rows(), await page.textContent(":focus .name")]).toEqual(["0123456", "Row 5"]);
    expect((await page.textContent(".verdict")).match(/\d+ got worse/g)).toEqual(["2 got worse"]);
    await page.selectOption("[name=show]", "Got worse");
    await page.selectOption("[name=sort]", "Largest loss");
    expect([await rows(), await page.textContent("#rows output")]).toEqual(["21", "2 of 7 rows"]);
    const sides = page.locator("#rows article").first().locator(".sides .text");
    expect(await sides.allTextContents()).toEqual(["Said at step 0", "Said at step 2"]);
    expect((await sides.first().boundingBox()).y).toBe((await sides.last().boundingBox()).y);
    await page.selectOption("[name=show]", "wrong");
    await page.selectOption("[name=sort]", "best");
    expect(await rows()).toBe("512");
    for (const [words, found] of [
      ["question 5", "5"],
      ["GOLD-1", "1"],
      ["gold-0", ""],
    ]) {
      await page.fill("#rows [name=words]", words);
      expect(await rows()).toBe(found);
    }
    expect(faults).toEqual([]);
  });

  test("reads a comparison at one time, sees each arm's K and M, and goes to a run and back", async () => {
    const folder = study();
    const { page, faults } = await view(folder);
    const { hover } = chartOf(page, "Evaluation accuracy by time");
    expect(await hover(10 / 40)).toEqual(["10", "1", "0.25 (interpolated)"]);
    expect(await hover(20 / 40)).toEqual(["20", "ended", "0.5"]);
    expect((await page.locator("table").first().locator("td").allTextContents()).join()).toBe(
      "quick,GRPO,16,1,slow,GRPO-MA,4,2 × 3",
    );
    expect((await texts(page, ".terms b")).join(" ")).toContain("GSS@10. NoZeroRate. Inconsistency rate.");
    expect(faults).toEqual([]);
    await page.locator("a").last().click();
    await page.waitForSelector("h1:text('slow, seed 0')");
    await page.getByText("Back to the comparison").click();
    await page.waitForURL((url) => url.pathname === join(folder, "report.html"));
  });
});
