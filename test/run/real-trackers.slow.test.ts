/** The real MLflow server on loopback, and the real wandb client offline and against a mock. Each needs its package in the Python. */
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { appendFileSync, readdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterEach, expect, it, onTestFinished, vi } from "vitest";
import { train } from "../../src/index.js";
import { ServiceTracker } from "../../src/run/trackers/tracker.js";
import { Wandb } from "../../src/run/trackers/wandb.js";
import { dataFile, json, lines, scratch, supportFile } from "../support/files.js";
import { freePort } from "../support/ranks.js";
import { letters, ROWS, smallRun } from "../support/runs.js";
import { mockWandb } from "../support/wandb-mock.js";

const python = process.env.GRPO_MA_TRACKERS_PYTHON ?? process.env.GRPO_MA_PYTHON;
const has = (name) =>
  python && spawnSync(python, ["-c", `import importlib.util as u; assert u.find_spec("${name}")`]).status === 0;

afterEach(() => vi.unstubAllEnvs());

// The metric that ranks checkpoints is constant, so that no warning says that the model got worse.
const metricForBestModel = "iou@0.5 (../x)";
const task = { ...letters, metrics: () => ({ [metricForBestModel]: 0.25 }) };

/** Two steps, and then a third in a second launch. */
async function resumedRun(reportTo) {
  const evalData = dataFile(ROWS.map((row) => ({ ...row, question: `${row.question} again` })));
  const options = smallRun({ task, reportTo, tags: "guided", loraR: 2, evalData, metricForBestModel, resume: true });
  const warnings = [];
  const onProgress = (event) => event.type === "warning" && warnings.push(event.message);
  for (const maxSteps of [2, 3]) await train({ ...options, maxSteps }, { onProgress });
  expect(warnings).toEqual([]);
  return options.out;
}

const logged = (out, log, name) => lines(out, log).map((line) => [line.step, line[name]]);

it.skipIf(!has("mlflow"))("continues one run on MLflow's server", { timeout: 240_000 }, async () => {
  const [port, cwd] = [await freePort(), scratch()];
  const flags = `--host 127.0.0.1 --port ${port} --workers 1 --backend-store-uri sqlite:///mlflow.db`.split(" ");
  const quiet = {
    MLFLOW_DISABLE_TELEMETRY: "true",
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false",
    MLFLOW_MODEL_CATALOG_URI: "",
  };
  const env = { ...process.env, ...quiet, PATH: `${dirname(python)}:${process.env.PATH}` };
  const server = spawn(python, ["-m", "mlflow", "server", ...flags], { cwd, env, detached: true, stdio: "ignore" });
  onTestFinished(() => void process.kill(-server.pid, "SIGKILL"));
  const uri = `http://127.0.0.1:${port}`;
  await vi.waitFor(() => fetch(`${uri}/health`), { timeout: 180_000, interval: 500 });
  vi.stubEnv("MLFLOW_TRACKING_URI", uri);
  vi.stubEnv("MLFLOW_EXPERIMENT_NAME", "sums & more");
  const out = await resumedRun("mlflow");

  const ask = async (route, body) => {
    const post = body && {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify(body),
    };
    return (await fetch(`${uri}/api/2.0/mlflow/${route}`, post)).json();
  };
  const { experiment } = await ask("experiments/get-by-name?experiment_name=sums%20%26%20more");
  const { runs } = await ask("runs/search", { experiment_ids: [experiment.experiment_id] });
  expect(runs.map(({ info }) => info.status)).toEqual(["FINISHED"]);
  expect(runs[0].data.params).toContainEqual({ key: "thoughts", value: "3" });
  expect(runs[0].data.metrics).toContainEqual(expect.objectContaining({ key: "eval/iou_at_0.5 _../x_", value: 0.25 }));
  for (const [key, log, name] of [
    ["train/reward", "metrics.jsonl", "reward"],
    ["eval/accuracy", "eval.jsonl", "accuracy"],
  ]) {
    const { metrics } = await ask(`metrics/get-history?run_id=${runs[0].info.run_id}&metric_key=${key}&max_results=99`);
    expect(metrics.map(({ step, value }) => [step, value])).toEqual(logged(out, log, name));
  }

  await ask("runs/delete", { run_id: runs[0].info.run_id });
  await train({ task, out, resume: true });
  const { runs: left } = await ask("runs/search", { experiment_ids: [experiment.experiment_id] });
  expect(left.map(({ info }) => [info.status, info.run_id === runs[0].info.run_id])).toEqual([["FINISHED", false]]);
  expect(left[0].data.params).toContainEqual({ key: "thoughts", value: "3" });
  const { metrics } = await ask(
    `metrics/get-history?run_id=${left[0].info.run_id}&metric_key=train/reward&max_results=99`,
  );
  expect(metrics.map(({ step, value }) => [step, value])).toEqual(logged(out, "metrics.jsonl", "reward"));

  // A launch that finds no point sent gives the parameters again, and the server refuses those that have changed.
  const link = { id: left[0].info.run_id, sent: { train: -1, eval: -1 } };
  writeFileSync(join(out, "trackers.json"), JSON.stringify({ mlflow: link }));
  await train({ task, out, resume: true, maxSteps: 4 });
  expect(json(join(out, "trackers.json")).mlflow).toEqual({ id: link.id, sent: { train: 4, eval: 4 } });
});

function useWandb(variables) {
  const home = scratch();
  const folders = ["WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"].map((name) => [name, home]);
  const env = { PYTHON: python, WANDB_ERROR_REPORTING: "false", WANDB_DIR: "", ...variables };
  for (const [name, value] of [...Object.entries(env), ...folders]) vi.stubEnv(name, value);
}

it.skipIf(!has("wandb")).each([503, 403])(
  "gives wandb each point once, if it answers %d from step 2 until a later launch",
  { timeout: 120_000 },
  async (status) => {
    const mock = await mockWandb();
    useWandb({ WANDB_MODE: "online", WANDB_BASE_URL: mock.url, WANDB_API_KEY: "0".repeat(40) });
    vi.stubEnv("WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL", "0.1");
    const [folder, events] = [scratch(), []];
    const launch = () => {
      const service = new Wandb({ folder, name: "run", settings: {} });
      return [new ServiceTracker("wandb", service, folder, (event) => events.push(event)), service];
    };
    const [first, service] = launch();
    const log = (step) => {
      appendFileSync(join(folder, "metrics.jsonl"), `${JSON.stringify({ step, loss: 10 * step })}\n`);
      first.add("train", { step, loss: 10 * step });
    };
    log(1);
    await vi.waitFor(() => expect(mock.history, JSON.stringify(events)).toHaveLength(1), { timeout: 60_000 });
    mock.status = status;
    service.patienceSeconds = 5;
    for (const step of [2, 3]) log(step);
    await first.close("finished");

    mock.status = 0;
    await launch()[0].close("finished");
    expect(mock.history.map((row) => `${row["train/global_step"]}: ${row["train/loss"]}`)).toEqual([
      "1: 10",
      "2: 20",
      "3: 30",
    ]);
  },
);

it.skipIf(!has("wandb"))("continues one run in wandb's offline files", { timeout: 120_000 }, async () => {
  useWandb({ WANDB_MODE: "offline" });
  const out = await resumedRun("wandb");

  const files = readdirSync(join(out, "wandb"), { recursive: true })
    .filter((name) => /^offline-run.*\.wandb$/.test(name))
    .map((name) => join(out, "wandb", name));
  const printed = execFileSync(python, [supportFile("wandb_history.py"), ...files.sort()], { encoding: "utf8" });
  const parts = printed
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  expect([parts.length, parts[1].id, parts[0].config.thoughts]).toEqual([2, parts[0].id, 3]);
  const series = (key) =>
    parts
      .flatMap(({ history }) => history)
      .flatMap((row) => (key in row ? [[row["train/global_step"], row[key]]] : []));
  expect(series("train/reward")).toEqual(logged(out, "metrics.jsonl", "reward"));
  expect(series("eval/accuracy")).toEqual(logged(out, "eval.jsonl", "accuracy"));
});
