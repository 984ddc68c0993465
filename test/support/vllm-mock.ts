/**
 * A stand-in for `vllm serve` on loopback. It is not vLLM. It checks each request by vLLM's schemas, answers in vLLM's
 * words, and samples a token at a time from a fixture model with the adapter that it was sent. `npm run check:vllm`
 * compares its answers with a real server's.
 */
import { once } from "node:events";
import { existsSync } from "node:fs";
import { createServer } from "node:http";
import { json as bodyOf } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { z } from "zod";
import { noGrad, Owner } from "../../src/engine/tensor/scope.js";
import { asDrawing, locateImage, measureImage } from "../../src/images/decode.js";
import { openChat } from "../../src/model/chat/chat.js";
import { placeViews, viewsOf } from "../../src/model/chat/images.js";
import { ImageFeatures } from "../../src/model/vision/image-features.js";
import { loadStoredModel } from "../../src/policy/load.js";
import { microBatches } from "../../src/policy/micro-batches.js";
import { sum } from "../../src/util/numbers.js";
import { keyedUniform } from "../../src/util/random.js";
import { fixture, json } from "./files.js";
import { engine, findStored } from "./models.js";

export const VLLM = json(fixture("vllm-api/schemas.json"));
const SCHEMAS = new Map(Object.entries(VLLM.requests).map(([path, schema]) => [path, z.fromJSONSchema(schema)]));
const GENERATE = "/inference/v1/generate";
const refusal = (code, message) => [code, { error: { message, code } }];

export const isProbe = (body) =>
  Boolean(body?.lora_name?.includes("probe") || (body?.prompt && body.logit_bias && body.seed === undefined));

function logSoftmax(values) {
  const most = Math.max(...values);
  const total = Math.log(sum(values.map((value) => Math.exp(value - most))));
  return values.map((value) => value - most - total);
}

function nextLogProbs(model, tokens, { views, features } = {}) {
  const [{ pieces, rows }] = microBatches([[{ tokens: [...tokens, 0], views, positions: [tokens.length] }]], {
    most: 1e9,
    enough: 1e9,
  });
  return noGrad(() =>
    model
      .head(1)
      .distribution(model.hidden(pieces[0], rows, { features }))
      .numbers(),
  );
}

/** Expands each image's placeholder among the token ids, within the server's own limits on pixels. */
async function expand({ token_ids, content_parts }, vision, tokenizer, limits) {
  const sources = content_parts.map(({ url }) => locateImage(url, ""));
  const images = await Promise.all(sources.map(async (source) => asDrawing(source, await measureImage(source))));
  const [plans, slot] = [images.map((image) => vision.plan(image, limits)), tokenizer.decode([vision.slotId])];
  const [placeholder, waiting] = [tokenizer.idOf(vision.placeholder ?? slot), [...plans]];
  const prompt = token_ids.flatMap((id) => (id === placeholder ? tokenizer.encode(waiting.shift().text(slot)) : id));
  const views = plans.flatMap((plan, i) => viewsOf(images[i], plan, "a request"));
  return { prompt, views: placeViews(prompt, vision.slotId, views) };
}

function complete(model, tokenizer, request, flags, images) {
  const { prompt, temperature, top_k, logit_bias = {}, allowed_token_ids, stop = [], stop_token_ids = [] } = request;
  const [token_ids, token_logprobs] = [[], []];
  // Like vLLM, the mock cuts a response short where the context is full.
  const most = Math.min(request.max_tokens, flags.maxModelLen - prompt.length, flags.stopsAfter ?? Infinity);
  while (token_ids.length < most) {
    const raw = logSoftmax(
      nextLogProbs(model, [...prompt, ...token_ids], images).map((value) => value * flags.sharpness),
    );
    const biased = raw.map((value, id) =>
      allowed_token_ids?.includes(id) === false ? -Infinity : value + (logit_bias[id] ?? 0),
    );
    const least = top_k ? biased.toSorted((a, b) => b - a)[top_k - 1] : -Infinity;
    const processed = logSoftmax(biased.map((value) => (value < least ? -Infinity : value / (temperature || 1))));
    let left = keyedUniform([request.seed ?? 0, token_ids.length]);
    const drawn = processed.findIndex((value) => {
      left -= Math.exp(value);
      return left < 0;
    });
    const token = temperature === 0 ? processed.indexOf(Math.max(...processed)) : drawn;
    token_ids.push(token);
    token_logprobs.push((flags.logprobs === "processed" ? processed : raw)[token]);
    const isAtStop = !flags.ignoresStop && stop.some((text) => tokenizer.decode(token_ids).includes(text));
    if (isAtStop || stop_token_ids.includes(token)) break;
  }
  return {
    text: "not to be used",
    token_ids: request.return_token_ids ? token_ids : null,
    logprobs: request.logprobs === undefined ? null : { token_logprobs },
  };
}

/** `flags` may be changed while it runs. `fault` gets each request first, and may give an answer or "hang". */
export async function mockVllm(changes = {}) {
  const defaults = { model: fixture("qwen2", "model"), logprobs: "processed", sharpness: 1, maxModelLen: 4096 };
  const flags = {
    ...defaults,
    enableLora: true,
    allowsUpdating: true,
    enableScaleOut: true,
    maxLoraRank: 64,
    ...changes,
  };
  const [owner, adapters, requests] = [new Owner(), new Map(), []];
  const stored = await findStored({ model: flags.model });
  const [base, { tokenizer }] = [loadStoredModel(engine, stored, owner), openChat(stored.files, [])];
  const name = flags.name ?? flags.model;

  async function load({ lora_name, lora_path }) {
    if (!flags.enableLora) return refusal(500, "LoRA is not enabled. Use --enable-lora to enable LoRA.");
    if (flags.isElsewhere || !existsSync(lora_path))
      return refusal(404, `Loading lora ${lora_name} failed: No adapter found for <path>`);
    const sent = await findStored({ model: flags.model, adapter: lora_path });
    if (adapters.has(lora_name)) return refusal(400, `The lora adapter '${lora_name}' has already been loaded.`);
    if (sent.adapter.rank > flags.maxLoraRank)
      return refusal(500, `LoRA rank ${sent.adapter.rank} is greater than max_lora_rank ${flags.maxLoraRank}.`);
    // Like vLLM, the mock accepts an adapter whose layers it leaves out.
    const isApplied = (module) => !flags.dropsAdapters && (module !== "lm_head" || flags.enableLoraEmbeddingModules);
    const modules = sent.adapter.modules.filter(isApplied);
    adapters.set(lora_name, loadStoredModel(engine, { ...sent, adapter: { ...sent.adapter, modules } }, owner));
    return [200, `Success: LoRA adapter '${lora_name}' added successfully.`];
  }

  async function generate(model, body) {
    const { prompt, views } = await expand(body, base.architecture.vision, tokenizer, flags);
    using images = new ImageFeatures();
    const features = await images.compute(base, views);
    const request = { ...body.sampling_params, prompt, return_token_ids: true };
    const { token_ids, logprobs } = complete(model, tokenizer, request, flags, { views, features });
    const content = logprobs?.token_logprobs.map((logprob, i) => ({ token_id: token_ids[i], logprob }));
    const choice = { token_ids, logprobs: content ? { content } : null };
    return [200, { prompt_token_ids: body.return_token_ids ? prompt : null, choices: [choice] }];
  }

  function answer(path, body, { authorization }) {
    if (flags.key && authorization !== `Bearer ${flags.key}`) return [401, { error: "Unauthorized" }];
    if (path === "/v1/models") {
      return [
        200,
        {
          data: [
            { id: name, root: name, max_model_len: flags.maxModelLen },
            ...[...adapters.keys()].map((id) => ({ id, parent: name })),
          ],
        },
      ];
    }
    if (!SCHEMAS.has(path) || (path.includes("lora") && !flags.allowsUpdating)) return [404, { detail: "Not Found" }];
    if (path === GENERATE && !flags.enableScaleOut)
      return refusal(
        403,
        "Scale-out endpoints are disabled. Restart vllm serve with --enable-scale-out to enable them.",
      );
    const { error } = SCHEMAS.get(path).safeParse(body);
    if (error) return refusal(400, error.message);
    if (path === "/v1/load_lora_adapter") return load(body);
    if (path === "/v1/unload_lora_adapter")
      return adapters.delete(body.lora_name)
        ? [200, `Success: LoRA adapter '${body.lora_name}' removed successfully.`]
        : refusal(404, `The lora adapter '${body.lora_name}' cannot be found.`);
    const model = body.model === name ? base : adapters.get(body.model);
    if (!model) return refusal(404, `The model \`${body.model}\` does not exist.`);
    if (path === GENERATE) return generate(model, body);
    if (body.temperature > 2) return refusal(400, `temperature must be in [0, 2], got ${body.temperature}.`);
    if (body.prompt.length >= flags.maxModelLen)
      return refusal(400, `This model's maximum context length is ${flags.maxModelLen} tokens.`);
    return [200, { choices: [complete(model, tokenizer, body, flags)] }];
  }

  const server = createServer(async (request, response) => {
    const body = request.method === "POST" ? await bodyOf(request).catch(() => undefined) : undefined;
    if (!server.listening) return;
    requests.push({ path: request.url, ...body });
    const answering = async () => flags.fault?.(request.url, body) ?? answer(request.url, body, request.headers);
    // The test may end, and free the model, while a request's images are still being read.
    const result = await answering().catch((error) => (server.listening ? Promise.reject(error) : "hang"));
    if (result === "hang") return;
    response.writeHead(result[0]).end(typeof result[1] === "string" ? result[1] : JSON.stringify(result[1]));
  });
  const start = (port) => once(server.listen(port, "127.0.0.1"), "listening");
  const stop = () => {
    adapters.clear();
    server.close().closeAllConnections();
  };
  await start(0);
  const { port } = server.address();
  onTestFinished(() => {
    stop();
    owner[Symbol.dispose]();
  });
  const options = { useVllm: true, vllmServerBaseUrl: `http://127.0.0.1:${port}` };
  /** The requests to a path, without those that check at the start whether adapters are applied. */
  const sentTo = (path) => requests.filter((request) => request.path.endsWith(`/v1/${path}`) && !isProbe(request));
  return { options, flags, adapters, sentTo, stop, start: () => start(port) };
}
