import { once } from "node:events";
import { rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { json as bodyOf } from "node:stream/consumers";
import { afterEach, expect, it, onTestFinished, vi } from "vitest";
import { train } from "../../src/index.js";
import { Mlflow } from "../../src/run/trackers/mlflow.js";
import { ServiceTracker } from "../../src/run/trackers/tracker.js";
import { dataFile, lines, scratch } from "../support/files.js";
import { collector, ROWS, smallRun } from "../support/runs.js";

afterEach(() => vi.unstubAllEnvs());

const short = (changes) =>
  smallRun({ loraR: 2, promptsPerStep: 1, maxThoughtTokens: 3, maxAnswerTokens: 2, resume: true, ...changes });

/** The routes that we use, as test/run/real-trackers.slow.test.ts finds them on the real server. */
async function mockMlflow() {
  const mock = { isDown: false, runs: [], authorization: undefined, refuses: () => false };
  const server = createServer(async (request, response) => {
    if (mock.isDown) return request.destroy();
    mock.authorization = request.headers.authorization;
    const body = await bodyOf(request);
    if (mock.refuses(body)) return response.writeHead(503).end();
    const { run_id, metrics = [], params = [], status } = body;
    if (request.url === "/api/2.0/mlflow/runs/create") {
      const id = mock.runs.push({ metrics: [], params: [] }) - 1;
      return response.end(JSON.stringify({ run: { info: { run_id: `${id}`, experiment_id: "0" } } }));
    }
    const run = mock.runs[run_id];
    if (!run) return response.writeHead(404).end("{}");
    if (run.isDeleted) return response.writeHead(400).end(`The run ${run_id} must be in the 'active' state.`);
    Object.assign(
      run,
      { metrics: [...run.metrics, ...metrics], params: [...run.params, ...params] },
      status && { status },
    );
    response.end("{}");
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  vi.stubEnv("MLFLOW_TRACKING_URI", `http://127.0.0.1:${server.address().port}/`);
  vi.stubEnv("MLFLOW_EXPERIMENT_NAME", "");
  return mock;
}

const series = ({ metrics }, name) => metrics.filter(({ key }) => key === name).map(({ step, value }) => [step, value]);
const logged = (out, log, name) => lines(out, log).map((line) => [line.step, line[name]]);

it("sends each figure once to one MLflow run, through a failure, an outage and a lost checkpoint", async () => {
  const mock = await mockMlflow();
  vi.stubEnv("MLFLOW_TRACKING_TOKEN", "key");
  const options = short({ reportTo: ["mlflow", "tensorboard"], evalData: dataFile(ROWS.slice(0, 1)), maxSteps: 3 });
  const onMetrics = ({ step }) => step === 2 && Promise.reject(new Error("mine"));
  await expect(train(options, { onMetrics })).rejects.toThrow("mine");
  expect(mock.runs[0].status).toBe("FAILED");

  rmSync(join(options.out, "checkpoint-2"), { recursive: true });
  mock.isDown = true;
  const seen = collector();
  expect((await train(options, seen)).step).toBe(3);
  expect(seen.messages.at(-1)).toMatch(/^MLflow may lack figures of this run/);

  mock.isDown = false;
  await train({ ...options, maxSteps: 4 });
  const [run, ...others] = mock.runs;
  expect([others, run.status, mock.authorization]).toEqual([[], "FINISHED", "Bearer key"]);
  expect(series(run, "train/reward")).toEqual(logged(options.out, "metrics.jsonl", "reward"));
  expect(series(run, "eval/accuracy")).toEqual(logged(options.out, "eval.jsonl", "accuracy"));
  expect(run.params.filter(({ key }) => key === "thoughts")).toEqual([{ key: "thoughts", value: "3" }]);
});

/** Tracks a folder that holds one step. Each call is a launch of its own, and waits until that step has been tried. */
function launcher() {
  const folder = scratch();
  writeFileSync(join(folder, "metrics.jsonl"), '{"step": 1, "loss": 7}\n');
  return async (settings) => {
    const seen = collector();
    const tracker = new ServiceTracker(
      "mlflow",
      new Mlflow({ folder, name: "run", settings }),
      folder,
      seen.onProgress,
    );
    tracker.add("train", { step: 1, loss: 7 });
    await tracker.work;
    return { close: () => tracker.close("finished").then(() => seen.messages) };
  };
}
const whole = { status: "FINISHED", params: [{ key: "beta", value: "2" }], metrics: [{ key: "train/loss", value: 7 }] };

it("ends an MLflow run through a 503", async () => {
  const mock = await mockMlflow();
  let refusals = 0;
  mock.refuses = ({ status }) => status === "FINISHED" && ++refusals === 1;
  const { close } = await launcher()({ beta: 2 });
  expect((await close()).join()).not.toContain("may lack");
  expect([refusals, mock.runs]).toMatchObject([2, [whole]]);
});

it("fills a new MLflow run in place of one that is deleted, during a launch or between two", async () => {
  const [mock, launch] = [await mockMlflow(), launcher()];
  const { close } = await launch({ beta: 2 });
  mock.runs[0].isDeleted = true;
  await close();
  mock.runs[1].isDeleted = true;
  await (await launch({ beta: 2 })).close();
  expect(mock.runs.slice(1)).toMatchObject([whole, whole]);
});

it("sends MLflow the parameters that a killed launch had not sent", async () => {
  const [mock, launch] = [await mockMlflow(), launcher()];
  mock.refuses = ({ params }) => params;
  await launch({ beta: 2 });
  expect(mock.runs).toEqual([{ metrics: [], params: [] }]);
  mock.refuses = () => false;
  await (await launch({ beta: 2 })).close();
  expect(mock.runs).toMatchObject([whole]);
});

it("sends no text of a row among the settings", async () => {
  const mock = await mockMlflow();
  const rows = (from) => ROWS.slice(from, from + 2).map((row) => ({ ...row, patient: "Secret Name" }));
  const where = { patient: "Secret Name" };
  await train(short({ reportTo: "mlflow", data: rows(0), evalData: { ward: rows(2) }, where, maxSteps: 1 }));
  expect(mock.runs[0].params).toContainEqual({ key: "where", value: '["patient=…"]' });
  expect(JSON.stringify(mock.runs)).not.toContain("Secret");
});

it("counts no point as sent to a service that only queues them, until it has finished", async () => {
  const [folder, sent] = [scratch(), []];
  writeFileSync(join(folder, "metrics.jsonl"), '{"step": 1, "loss": 7}\n');
  const hang = (_, signal) => once(signal, "abort").then(() => signal.throwIfAborted());
  for (const [launch, finish] of [hang, async () => {}, async () => {}].entries()) {
    const service = { isBuffered: true, patienceSeconds: 0.05, connect: async () => ({ id: "a" }), finish };
    service.send = async () => void sent.push(launch);
    await new ServiceTracker("queue", service, folder, () => {}).close("finished");
  }
  expect(sent).toEqual([0, 1]);
});

it("trains on without trackers that are not set up, and says what each needs", async () => {
  vi.stubEnv("MLFLOW_TRACKING_URI", "");
  vi.stubEnv("PYTHON", scratch("no-python"));
  const seen = collector();
  expect((await train(short({ reportTo: ["mlflow", "wandb"] }), seen)).step).toBe(2);
  expect(seen.messages.join()).toMatch(/set MLFLOW_TRACKING_URI.*set PYTHON to a Python that has wandb/);
});

it("gives up on a service that never answers", async () => {
  const hang = (_, signal) => once(signal, "abort").then(() => signal.throwIfAborted());
  const seen = collector();
  const service = { title: "Slow", patienceSeconds: 0.02, connect: hang };
  const tracker = new ServiceTracker("slow", service, scratch(), seen.onProgress);
  tracker.add("train", { step: 1, loss: 0 });
  await new Promise(setImmediate);
  await tracker.close("finished");
  expect(seen.messages).toEqual([expect.stringContaining("no answer in 0.02 s")]);
});
