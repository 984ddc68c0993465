/** Starts the real vLLM server that GRPO_MA_VLLM names, on loopback, and makes small models that it can load. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, createWriteStream, mkdirSync, readFileSync } from "node:fs";
import { createServer } from "node:net";
import { dirname, join } from "node:path";
import { bridge } from "../../src/engine/tensor/bridge.js";
import { scope } from "../../src/engine/tensor/scope.js";
import { op, zeros } from "../../src/engine/tensor/tensor.js";
import { weightShapes } from "../../src/model/architecture.js";
import { openModel, WEIGHTS_FILE } from "../../src/model/hub/model.js";
import { writeTensors } from "../../src/model/hub/safetensors.js";
import { serveCommand } from "../../src/rollout/vllm/serve-command.js";
import { silent } from "../../src/util/events.js";
import { writeJson } from "../../src/util/files.js";
import { json } from "./files.js";
import "./models.js";

const LOGS = join(import.meta.dirname, "../../runs/check-vllm");
const CPU_ENVIRONMENT = {
  VLLM_TARGET_DEVICE: "cpu",
  VLLM_CPU_KVCACHE_SPACE: "1",
  VLLM_CPU_OMP_THREADS_BIND: "nobind",
  VLLM_HOST_IP: "127.0.0.1",
  GLOO_SOCKET_IFNAME: "lo",
  VLLM_NO_USAGE_STATS: "1",
  VLLM_ENABLE_V1_MULTIPROCESSING: "0",
};
/** With chunked prefill, a seeded request kills version 0.32.0 on a CPU. */
const CPU_FLAGS =
  "--enforce-eager --dtype float32 --block-size 32 --distributed-executor-backend uni --no-enable-chunked-prefill";
export const MAX_MODEL_LEN = 1024;

/** Fills a model's folder with random weights whose activations stay near 1. */
export async function writeRandomWeights(folder, seed) {
  const shapes = weightShapes((await openModel(folder, undefined, silent)).architecture);
  const weightOf = (name, shape) => {
    const weight = zeros(shape, "float32", "cpu");
    if (shape.length === 1) return name.endsWith(".bias") ? weight : weight.add(1);
    return op("normal_", weight, 0, 1 / Math.sqrt(weight.count / weight.size(0)));
  };
  bridge().seed("cpu", seed);
  const weights = () => new Map(Array.from(shapes, ([name, shape]) => [name, weightOf(name, shape)]));
  scope(() => writeTensors(join(folder, WEIGHTS_FILE), weights()));
}

/** Copies a fixture of Qwen2 or Qwen2.5-VL with heads of 32, the smallest that vLLM takes on a CPU. */
export async function widened(source, folder) {
  cpSync(source, folder, { recursive: true });
  const config = json(folder, "config.json");
  Object.assign(config.text_config ?? config, { hidden_size: 128, intermediate_size: 128 });
  if (config.vision_config) {
    config.text_config.rope_parameters.mrope_section = [4, 6, 6];
    Object.assign(config.vision_config, { hidden_size: 64, intermediate_size: 64, out_hidden_size: 128 });
  }
  writeJson(join(folder, "config.json"), config);
  await writeRandomWeights(folder, 0);
  return folder;
}

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/** Runs the command that the trainer would advise for `needs`, with the flags that a CPU needs. `name` names its log. */
export async function realVllm(name, needs) {
  const [url, path] = [`http://127.0.0.1:${await freePort()}`, join(LOGS, `${name}.log`)];
  mkdirSync(LOGS, { recursive: true });
  const log = createWriteStream(path);
  const env = { ...process.env, ...CPU_ENVIRONMENT, PATH: `${dirname(process.env.GRPO_MA_VLLM)}:${process.env.PATH}` };
  let child = null;

  async function start(changes = {}) {
    const command = `${serveCommand({ ...needs, ...changes }, url)} ${CPU_FLAGS} --max-model-len ${MAX_MODEL_LEN}`;
    log.write(`${command}\n`);
    // The shell ends the server's process group when its input closes, which also happens if this process dies.
    child = spawn("bash", ["-c", `(${command}; kill -KILL 0) & read; kill -KILL 0`], { env, detached: true });
    for (const stream of [child.stdout, child.stderr]) stream.pipe(log, { end: false });
    await new Promise((resolve, reject) => {
      for (const stream of [child.stdout, child.stderr])
        stream.on("data", (text) => text.includes("Application startup complete") && resolve());
      child.on("close", () =>
        reject(new Error(`vLLM ended. ${path} has:\n${readFileSync(path, "utf8").slice(-3000)}`)),
      );
    });
  }

  /** Kills the server with no warning. */
  async function stop() {
    if (child.signalCode) return;
    child.stdin.end();
    await once(child, "close");
  }

  await start();
  return { options: { useVllm: true, vllmServerBaseUrl: url }, start, stop };
}
