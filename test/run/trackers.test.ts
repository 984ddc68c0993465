import { once } from "node:events";
import { rmSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { json as bodyOf } from "node:stream/consumers";
import { afterEach, expect, it, onTestFinished, vi } from "vitest";
import { train } from "../../src/index.js";
import { ServiceTracker } from "../../src/run/trackers/tracker.js";
import { dataFile, lines, scratch } from "../support/files.js";
import { collector, ROWS, smallRun } from "../support/runs.js";

afterEach(() => vi.unstubAllEnvs());

const short = (changes) =>
  smallRun({ loraR: 2, promptsPerStep: 1, maxThoughtTokens: 3, maxAnswerTokens: 2, resume: true, ...changes });

/** The routes that we use, as test/run/real-trackers.slow.test.ts finds them on the real server. */
async function mockMlflow() {
  const mock = { isDown: false, runs: [], authorization: undefined };
  const server = createServer(async (request, response) => {
    if (mock.isDown) return request.destroy();
    mock.authorization = request.headers.authorization;
    const { run_id, metrics = [], params = [], status } = await bodyOf(request);
    if (request.url === "/api/2.0/mlflow/runs/create") {
      const id = mock.runs.push({ metrics: [], params: [] }) - 1;
      return response.end(JSON.stringify({ run: { info: { run_id: `${id}`, experiment_id: "0" } } }));
    }
    const run = mock.runs[run_id];
    if (!run) return response.writeHead(404).end("{}");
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
