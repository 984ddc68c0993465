/** MLflow, through its REST API. The variables have the meanings that MLflow's own client gives them. */
import { z } from "zod";
import { messageOf } from "../../util/errors.js";
import { validate } from "../../util/files.js";
import type { Outcome, Point, RunDescription, Service, TrackedRun } from "./tracker.js";

/** The time limit of a request. It is long, since tensor work keeps this process from reading an answer that has arrived. */
const REQUEST_MS = 120_000;
const STATUS = { finished: "FINISHED", failed: "FAILED", stopped: "KILLED" };
/** The server's limits on one batch, and older servers' on a parameter's value. */
const [MOST_METRICS, MOST_PARAMS, VALUE_LENGTH] = [1000, 100, 500];

const runInfo = z.object({ run_id: z.string(), experiment_id: z.string().optional() });
const experiment = z.object({ experiment_id: z.string() });

class Refusal extends Error {
  constructor(
    readonly status: number,
    detail: string,
  ) {
    super(`the server answered ${status} ${detail}`.trim());
  }
}

/** Makes a handler that ignores a 404, and a 400 whose text matches `reason`. MLflow has no codes that say more. */
function ignoring(reason?: RegExp): (error: unknown) => undefined {
  return (error) => {
    if (!(error instanceof Refusal)) throw error;
    if (error.status === 404 || (error.status === 400 && reason?.test(error.message))) return undefined;
    throw error;
  };
}

/** MLflow allows few signs in a metric's name, and no part such as ".." that would make it an odd path. */
function keyOf(name: string): string {
  const parts = name.replaceAll("@", "_at_").split("/");
  const plain = parts.map((part) => part.replace(/[^\p{L}\p{N}_. -]|^\.+$|^$/gu, "_"));
  return plain.join("/").slice(0, 250);
}

export class Mlflow implements Service {
  readonly title = "MLflow";
  readonly patienceSeconds = 10;
  private readonly server: string;
  private readonly headers: Record<string, string> = { "content-type": "application/json" };
  private id = "";

  constructor(private readonly run: RunDescription) {
    const { MLFLOW_TRACKING_URI: uri = "", MLFLOW_TRACKING_TOKEN: token, ...env } = process.env;
    if (!/^https?:\/\//i.test(uri) || !URL.canParse(uri))
      throw new Error("set MLFLOW_TRACKING_URI to the http or https address of an MLflow server.");
    const { origin, pathname, username, password } = new URL(uri);
    this.server = origin + pathname.replace(/\/+$/, "");
    const user = env.MLFLOW_TRACKING_USERNAME || decodeURIComponent(username);
    const secret = env.MLFLOW_TRACKING_PASSWORD || decodeURIComponent(password);
    if (user) this.headers.authorization = `Basic ${Buffer.from(`${user}:${secret}`).toString("base64")}`;
    else if (token) this.headers.authorization = `Bearer ${token}`;
  }

  async connect(id: string | undefined, signal: AbortSignal): Promise<TrackedRun> {
    // A run that was deleted in MLflow's UI stays deleted, and a new one gets all the points.
    const reopening = { run_id: id, status: "RUNNING" };
    const known = id && (await this.call("runs/update", reopening, signal).catch(ignoring(/active|deleted/i)));
    const info = known
      ? { ...validate(z.object({ run_info: runInfo.optional() }), known, this.server).run_info, run_id: id }
      : await this.create(signal);
    this.id = info.run_id;
    const url = info.experiment_id && `${this.server}/#/experiments/${info.experiment_id}/runs/${this.id}`;
    return { id: this.id, url };
  }

  async sendSettings(signal: AbortSignal): Promise<void> {
    const params = Object.entries(this.run.settings).map(([key, value]) => ({
      key,
      value: [...(typeof value === "string" ? value : JSON.stringify(value))].slice(0, VALUE_LENGTH).join(""),
    }));
    while (params.length > 0) {
      // A parameter cannot be changed, so those that an earlier launch has sent stay as they are.
      const batch = { run_id: this.id, params: params.splice(0, MOST_PARAMS) };
      await this.call("runs/log-batch", batch, signal).catch(ignoring(/changing param|already logged/i));
    }
  }

  async send(points: readonly Point[], signal: AbortSignal): Promise<void> {
    const timestamp = Date.now();
    const metrics = points.flatMap(({ step, values }) =>
      Object.entries(values).map(([name, value]) => ({ key: keyOf(name), value, step, timestamp })),
    );
    while (metrics.length > 0)
      await this.call("runs/log-batch", { run_id: this.id, metrics: metrics.splice(0, MOST_METRICS) }, signal);
  }

  async finish(outcome: Outcome, signal: AbortSignal): Promise<void> {
    await this.call("runs/update", { run_id: this.id, status: STATUS[outcome], end_time: Date.now() }, signal);
  }

  private async create(signal: AbortSignal): Promise<z.output<typeof runInfo>> {
    const run = { experiment_id: await this.experimentId(signal), run_name: this.run.name, start_time: Date.now() };
    const created = await this.call("runs/create", run, signal);
    return validate(z.object({ run: z.object({ info: runInfo }) }), created, this.server).run.info;
  }

  private async experimentId(signal: AbortSignal): Promise<string> {
    const { MLFLOW_EXPERIMENT_NAME: name, MLFLOW_EXPERIMENT_ID: id } = process.env;
    if (!name) return id || "0";
    const query = new URLSearchParams({ experiment_name: name });
    const found = await this.call(`experiments/get-by-name?${query}`, undefined, signal).catch(ignoring());
    if (found) return validate(z.object({ experiment }), found, this.server).experiment.experiment_id;
    return validate(experiment, await this.call("experiments/create", { name }, signal), this.server).experiment_id;
  }

  private async call(route: string, body: object | undefined, signal: AbortSignal): Promise<unknown> {
    const response = await fetch(`${this.server}/api/2.0/mlflow/${route}`, {
      method: body ? "POST" : "GET",
      headers: this.headers,
      body: body && JSON.stringify(body),
      signal: AbortSignal.any([signal, AbortSignal.timeout(REQUEST_MS)]),
    }).catch((error: Error) => {
      throw new Error(`${this.server}: ${messageOf(error.cause ?? error) || error.message}`);
    });
    if (!response.ok) throw new Refusal(response.status, (await response.text()).replace(/\s+/g, " ").slice(0, 200));
    return response.json();
  }
}
