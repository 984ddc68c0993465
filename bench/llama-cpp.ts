/** Sampling and serving the pretrained SmolLM2-135M beside llama.cpp, on the CPU. Its GGUF files are our exports. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { join } from "node:path";
import type OpenAI from "openai";
import pRetry from "p-retry";
import { range, sum } from "../dist/util/numbers.js";
import { FOLDER, output, printHeader, printRow, runJob, typicalStep } from "./processes.js";
import { PRETRAINED, REFERENCE } from "./workloads.js";

type Choose = <Arm>(all: Record<string, Arm>) => [string, Arm][];

/** `gguf` is the type of llama.cpp's file, and `flags` are its fastest on the processors that were tried. */
const ARMS: Record<string, { gguf?: string; flags?: string[]; loadIn8bit?: boolean }> = {
  "ours-bf16": {},
  "llama-f16": { gguf: "float16", flags: ["-fa", "off"] },
  "llama-f16-flash": { gguf: "float16", flags: ["-fa", "on"] },
  "ours-8-bit": { loadIn8bit: true },
  "llama-q8_0": { gguf: "q8_0", flags: ["-fa", "off"] },
  "llama-q8_0-flash": { gguf: "q8_0", flags: ["-fa", "on"] },
};
const COMMAND = [process.execPath, "dist/cli/main.js"];

function llamaCpp(program: string, gguf: string, threads: number): string[] {
  const file = join(FOLDER, `${gguf}.gguf`);
  if (!existsSync(file))
    output([...COMMAND, "export", "--model", PRETRAINED, "--format", "gguf", "--save-dtype", gguf, "--out", file]);
  return [join(output(["bash", "bench/llama-cpp.sh"]), program), "-m", file, "-t", `${threads}`];
}

const ROWS = [4, 32];
const [PROMPT_TOKENS, NEW_TOKENS] = [256, 128];

/** One prompt, which all rows share, and then new tokens for each row. Ours draws them, and llama.cpp only computes logits. */
async function sampling(choose: Choose, threads: number): Promise<void> {
  printHeader("sampling: new tokens a second, with the prompt's time", "arm", ...ROWS.map((rows) => `${rows} rows`));
  for (const [name, { gguf, flags = [], loadIn8bit }] of choose(ARMS)) {
    const ours = (rows: number): number => {
      const lengths = { promptTokens: PROMPT_TOKENS, thoughtTokens: NEW_TOKENS - 1, answerTokens: 1 };
      // At this temperature the rows part at once, so that none is computed together with another.
      const job = {
        ...lengths,
        model: PRETRAINED,
        thoughts: rows,
        answers: 1,
        options: { loadIn8bit, temperature: 5 },
      };
      return typicalStep(runJob({ ...REFERENCE, ...job, onlySamples: true, steps: 2, device: "cpu", threads })).total;
    };
    const theirs = (type: string, rows: number): number => {
      const work = `-pps -npp ${PROMPT_TOKENS} -ntg ${NEW_TOKENS} -npl ${rows} -c ${rows * 512} --output-format jsonl`;
      const printed = output([...llamaCpp("llama-batched-bench", type, threads), ...work.split(" "), ...flags]);
      return JSON.parse(printed.match(/^\{.*/m)?.[0] ?? printed).t;
    };
    printRow(name, ...ROWS.map((rows) => ((rows * NEW_TOKENS) / (gguf ? theirs(gguf, rows) : ours(rows))).toFixed(0)));
  }
}

const TOPICS = "sea rain cat city bread moon train snow garden clock river horse map lamp bridge violin".split(" ");
/** Each client makes its requests one after another. */
const LOADS = [
  { clients: 1, requests: 3 },
  { clients: 16, requests: 1 },
];

/** Starts a server that prints its address, and settles once it answers. */
async function start([command = "", ...args]: string[]): Promise<{ client: OpenAI } & AsyncDisposable> {
  // The bundle for a GPU machine runs the other workloads, and has no such package.
  const { default: OpenAI } = await import("openai");
  const server = spawn(command, [...args, "--port", "0"], { stdio: ["ignore", "pipe", "pipe"] });
  const ended = once(server, "exit");
  let log = "";
  const address = await new Promise<string>((resolve, reject) => {
    ended.then(() => reject(new Error(`${command} has ended.\n${log}`)), reject);
    for (const stream of [server.stdout, server.stderr]) {
      stream.on("data", (text) => {
        log += text;
        const found = log.match(/(http:\/\/127\.0\.0\.1:[1-9]\d*)\D/)?.[1];
        if (found) resolve(found);
      });
    }
  });
  return {
    client: new OpenAI({ baseURL: `${address}/v1`, apiKey: "none", maxRetries: 0 }),
    async [Symbol.asyncDispose]() {
      server.kill();
      await ended;
    },
  };
}

/** Returns the tokens of a greedy reply, which costs either server the least to draw. */
async function ask(client: OpenAI, number: number, tokens: number): Promise<number> {
  const content = `Story ${number}. Write a long story about a ${TOPICS[number % TOPICS.length]}, with many details.`;
  const request = { model: PRETRAINED, max_tokens: tokens, temperature: 0 };
  const { usage } = await client.chat.completions.create({ ...request, messages: [{ role: "user", content }] });
  return usage?.completion_tokens ?? Number.NaN;
}

async function serve(choose: Choose, threads: number): Promise<void> {
  printHeader("serve: new tokens a second", "arm", ...LOADS.map(({ clients }) => `${clients} at a time`));
  for (const [name, { gguf, flags = [], loadIn8bit }] of choose(ARMS)) {
    await using server = await start(
      gguf
        ? [...llamaCpp("llama-server", gguf, threads), "-np", "16", "-c", "8192", ...flags]
        : [
            ...COMMAND,
            "serve",
            "--model",
            PRETRAINED,
            "--threads",
            `${threads}`,
            ...(loadIn8bit ? ["--load-in-8bit"] : []),
          ],
    );
    let asked = 0;
    // These requests warm the server up. llama-server refuses them while it loads its model.
    const warmUp = () => Promise.all(range(16).map(() => ask(server.client, asked++, 8)));
    await pRetry(warmUp, { factor: 1 });
    const rates: string[] = [];
    for (const { clients, requests } of LOADS) {
      const began = performance.now();
      const tokens = await Promise.all(
        range(clients).map(async () => {
          let count = 0;
          for (const _ of range(requests)) count += await ask(server.client, asked++, 64);
          return count;
        }),
      );
      rates.push(((1000 * sum(tokens)) / (performance.now() - began)).toFixed(0));
    }
    printRow(name, ...rates);
  }
}

export const BESIDE_LLAMA_CPP: Record<string, (choose: Choose, threads: number) => Promise<void>> = { sampling, serve };
