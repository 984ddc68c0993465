/** llama.cpp's own programs, from the folder that GRPO_MA_LLAMA_CPP names. */
import { spawn } from "node:child_process";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { onTestFinished } from "vitest";
import { freePort } from "./ranks.js";

export const LLAMA_CPP = process.env.GRPO_MA_LLAMA_CPP;

/** Starts a server for the length of the test, and returns a function that posts JSON to it. */
export async function served(command, args, env, port, healthPath) {
  const child = spawn(command, args, { env: { ...process.env, ...env }, stdio: ["ignore", "ignore", "pipe"] });
  let log = "";
  child.stderr.on("data", (chunk) => (log += chunk));
  onTestFinished(() => void child.kill());
  const url = `http://127.0.0.1:${port}`;
  while (!(await fetch(url + healthPath).catch(() => undefined))?.ok) {
    if (child.exitCode !== null || child.signalCode) throw new Error(log.slice(-1500));
    await sleep(50);
  }
  return async (path, body) => {
    const response = await fetch(url + path, { method: "POST", body: JSON.stringify(body) });
    if (!response.ok) throw new Error(await response.text());
    return response.json();
  };
}

export async function llamaServer(gguf) {
  const port = await freePort();
  const exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-t", "1", "-c", "512", "-np", "1", "--no-warmup"];
  const args = ["-m", gguf, "--host", "127.0.0.1", "--port", `${port}`, ...exact];
  const post = await served(join(LLAMA_CPP, "llama-server"), args, {}, port, "/health");
  const tokenize = async (content, add_special = false) => (await post("/tokenize", { content, add_special })).tokens;
  return {
    post,
    tokenize,
    promptOf: async (messages) => tokenize((await post("/apply-template", { messages })).prompt, true),
    /**
     * The likeliest tokens with their log-probabilities. The server refuses to return a random model's broken UTF-8, so
     * it is made to write a letter each time, and asked what it would have preferred.
     */
    async greedy(prompt, count, { stopIds, bannedIds, tokenizer }) {
      const request = { n_predict: 1, temperature: 0, n_probs: 30, logit_bias: [[tokenizer.idOf("a"), 1000]] };
      const [tokens, logProbs] = [[], []];
      while (tokens.length < count) {
        const answer = await post("/completion", { ...request, prompt: [...prompt, ...tokens] });
        const best = answer.completion_probabilities[0].top_logprobs.find(({ id }) => !bannedIds.includes(id));
        if (stopIds.includes(best.id)) break;
        tokens.push(best.id);
        logProbs.push(best.logprob);
      }
      return { tokens, logProbs };
    },
  };
}
