/** Generated run folders, and a browser to open their reports in. The benchmark uses these too, hence the types. */
import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { pathToFileURL } from "node:url";
import { type Browser, type BrowserContextOptions, chromium } from "playwright-core";
import { evaluatedRowsPath, writeEvaluatedRows } from "../../dist/run/evaluated-rows.js";
import { mean, range } from "../../dist/util/numbers.js";
import { Draws } from "../../dist/util/random.js";

export const CHROMIUM = (process.env.PATH ?? "")
  .split(delimiter)
  .map((folder) => join(folder, "chromium"))
  .find(existsSync);

export function launch(): Promise<Browser> {
  const args = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
  ];
  return chromium.launch({ executablePath: CHROMIUM, args });
}

/** `faults` gathers errors, dialogs and every request beyond the file itself. */
export async function open(browser: Browser, path: string, options: BrowserContextOptions = {}) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, ...options });
  const [url, faults] = [pathToFileURL(path).href, [] as string[]];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  page.on("dialog", (dialog) => dialog.dismiss().then(() => faults.push("a dialog opened")));
  page.on("request", (request) => request.url() !== url && !/^data:/.test(request.url()) && faults.push(request.url()));
  const start = performance.now();
  await page.goto(url);
  // Charts are drawn in the first frame.
  await page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))");
  return { page, faults, seconds: (performance.now() - start) / 1000 };
}

export function writeRun(folder: string, config: object, logs: Record<string, readonly object[]>): string {
  mkdirSync(folder, { recursive: true });
  const usual = { formatVersion: 1, command: "train", digests: { data: "0" }, model: "a/model", task: "math", seed: 0 };
  const method = { algorithm: "grpo-ma", thoughts: 4, answers: 4, metricForBestModel: "accuracy" };
  writeFileSync(
    join(folder, "config.json"),
    JSON.stringify({
      ...usual,
      ...method,
      learningRate: 1e-5,
      promptsPerStep: 1,
      maxSteps: logs.metrics?.length,
      ...config,
    }),
  );
  for (const [log, lines] of Object.entries(logs)) {
    writeFileSync(join(folder, `${log}.jsonl`), lines.map((line) => `${JSON.stringify(line)}\n`).join(""));
  }
  return folder;
}

/** The logs of a run that learns, with one gradient spike at a third of its steps. */
export function learningLogs(steps: number, { seed = 0, pace = 3, seconds = 2 } = {}) {
  const draws = new Draws(["logs", seed, pace]);
  const skill = (step: number): number => 0.8 - 0.6 * Math.exp((-pace * step) / steps);
  const near = (centre: number, share = 0.2): number => centre * Math.exp(share * draws.normal());
  const others = `loss epoch reward_std entropy kl learning_rate clip_ratio/region_mean completions/mean_length
    completions/clipped_ratio thoughts/mean_length thoughts/kl thoughts/entropy answers/mean_length answers/kl
    answers/entropy time/sample time/score time/reference time/update`.split(/\s+/);
  const metrics = range(steps, 1).map((step) => ({
    step,
    reward: near(1 + skill(step), 0.1),
    "rewards/accuracy/mean": near(skill(step)),
    "rewards/format/mean": Math.min(1, near(1, 0.05)),
    no_zero_rate: Math.min(1, near(skill(step) + 0.15)),
    frac_reward_zero_std: near(0.3),
    inconsistency_rate: near(0.2),
    "variance/between": near(0.1 * (1 - skill(step))),
    "variance/within": near(0.1),
    grad_norm: step === Math.round(steps / 3) ? 30 : near(1, 0.4),
    num_tokens: 400 * seconds * step,
    step_time: near(seconds),
    ...Object.fromEntries(others.map((name) => [name, near(1)])),
  }));
  return {
    metrics,
    eval: range(11).map((i) => ({ step: (i * steps) / 10, accuracy: near(skill((i * steps) / 10), 0.04) })),
  };
}

/**
 * A finished run with these accuracies of its held-out rows, by step, and the best checkpoint marked. `more` gives a row
 * further fields, or a format reward other than 1.
 */
export function writeEvaluatedRun(
  folder: string,
  accuracies: Record<number, number[]>,
  config = {},
  logs = {},
  more: (row: number, step: number) => { data?: object; format?: number } = () => ({}),
): string {
  const formatOf = (row: number, step: number): number => more(row, step).format ?? 1;
  const evaluations = Object.entries(accuracies).map(([step, rows]) => ({
    step: Number(step),
    accuracy: mean(rows),
    reward: mean(rows.map((accuracy, row) => accuracy + formatOf(row, Number(step)))),
  }));
  const metrics = range(evaluations.at(-1)?.step ?? 0, 1).map((step) => ({ step, step_time: 1, grad_norm: 1 }));
  writeRun(folder, config, { metrics, eval: evaluations, ...logs });
  for (const { step } of evaluations) {
    if (step > 0) {
      mkdirSync(join(folder, `checkpoint-${step}`));
      writeFileSync(join(folder, `checkpoint-${step}`, "adapter_model.safetensors"), "weights");
    }
    const rows = (accuracies[step] ?? []).map((accuracy, row) => () => ({
      row,
      place: `held-out.jsonl, line ${row + 1}`,
      data: { answer: `gold-${row}`, ...more(row, step).data },
      messages: [{ role: "user", content: `Question ${row}?` }],
      completion: `Said at step ${step}`,
      answer: "",
      reward: accuracy + formatOf(row, step),
      rewards: { accuracy, format: formatOf(row, step) },
    }));
    writeEvaluatedRows(evaluatedRowsPath(folder, step), rows);
  }
  const [best] = evaluations.slice(1).sort((a, b) => b.accuracy - a.accuracy || b.reward - a.reward);
  if (!best) return folder;
  const marked = { checkpoint: `checkpoint-${best.step}`, step: best.step, metric: "accuracy", value: best.accuracy };
  writeFileSync(join(folder, "best.json"), JSON.stringify(marked));
  return folder;
}

/** A comparison's folder. Each arm has, for each seed, the settings and the logs of a run. */
export function writeStudy(
  folder: string,
  arms: Record<string, [object, Record<string, readonly object[]>][]>,
): string {
  for (const [name, runs] of Object.entries(arms))
    for (const [seed, [config, logs]] of runs.entries())
      writeRun(join(folder, name, `seed-${seed}`), { seed, ...config }, logs);
  const listed = Object.keys(arms).map((name) => ({ name, command: "train" }));
  const seeds = range(Object.values(arms)[0]?.length ?? 0);
  writeFileSync(
    join(folder, "study.json"),
    JSON.stringify({ formatVersion: 1, metric: "accuracy", seeds, arms: listed }),
  );
  return folder;
}

/** `widths` is the fan-out at each depth. */
export function generatedTree(
  widths: readonly number[],
  text: (path: number[]) => string,
  path: number[] = [],
): object {
  const [width = 0, ...deeper] = widths;
  const children = range(width, 1).map((i) => {
    const reward = (i + (path[0] ?? 0)) % 2;
    const below =
      deeper.length > 0
        ? { value: 0.5, ...generatedTree(deeper, text, [...path, i]) }
        : { reward, rewards: { accuracy: reward, format: 1 } };
    return {
      tokens: [i],
      logprobs: [-1],
      text: text([...path, i]),
      finish: "eos",
      advantage: reward ? 0.75 : -0.75,
      ...below,
    };
  });
  return { ...(path.length === 0 && { tokens: [0] }), children };
}

/** Ten thousand steps, with as many examples as such a run keeps, each of the longest that the defaults allow. */
export function writeLongRun(folder: string): string {
  const text = (path: number[]): string => "So it follows. ".repeat(path.length === 1 ? 200 : 70);
  const examples = range(110, 1).map((i) => ({
    step: Math.ceil(10_000 ** (i / 110)),
    row: i,
    messages: [{ role: "user", content: "What follows?" }],
    images: [],
    truth: [],
    marks: [],
    tree: generatedTree([4, 4], text),
  }));
  return writeRun(folder, {}, { ...learningLogs(10_000), examples });
}
