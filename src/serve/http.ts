/** The HTTP side of the endpoint: who may ask, how much may be under way, and the routes. */
import { hash } from "node:crypto";
import { lookup } from "node:dns/promises";
import { once } from "node:events";
import { createServer } from "node:http";
import { type AddressInfo, BlockList, isIP } from "node:net";
import type { NextFunction, Request, RequestHandler, Response } from "express";
import { messageOf, phraseOf, UserError } from "../util/errors.js";
import { type Notify, warning } from "../util/events.js";
import { phrase } from "../util/phrase.js";
import { ApiError, parseRequest } from "./request.js";
import { type Answerer, Chunks, type Completion, wholeBody } from "./wire.js";

const MOST_BODY_BYTES = 16 * 2 ** 20;
/** The most requests that are being read, waiting or being answered, and the most bytes of their bodies together. */
const QUEUE = { requests: 256, bytes: 8 * MOST_BODY_BYTES };
/** A client has this many milliseconds to send its request, so that one which stalls gives up its place. */
const REQUEST_TIMEOUT = 60_000;

/** Node's `fetch` gives up after five silent minutes, so a request that is still under way is sent a blank this often. */
const HEARTBEAT = 60_000;

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet("127.0.0.0", 8);
LOOPBACK.addAddress("::1", "ipv6");

export const isLoopback = (address: string): boolean =>
  isIP(address) > 0 && LOOPBACK.check(address, isIP(address) === 6 ? "ipv6" : "ipv4");

export const addressOf = async (host: string): Promise<string> => (await lookup(host)).address;

/** Keys are looked up by their digests, so that the time of a comparison tells nothing about them. */
export const digestOf = (key: string): string => hash("sha256", key);

export interface Listening {
  /** An IP address. */
  address: string;
  port: number;
  /** The name under which the model is listed. */
  model: string;
  /** Gives what answers the holder of a key, or undefined if the key is wrong. */
  answererFor(keyDigest: string): Answerer | undefined;
  queue?: typeof QUEUE;
  notify: Notify;
}

export interface Endpoint {
  /** The URL that a client is given, which ends in /v1. */
  baseURL: string;
  /** Stops listening, ends the requests under way, and settles once they have let go of the sampler. */
  close(): Promise<void>;
}

/** A web page can reach loopback, either directly or by pointing its own host name there. */
function refuseStrangers({ headers, hostname = "" }: Request, address: string): void {
  if (headers.origin !== undefined || (headers["sec-fetch-site"] ?? "none") !== "none")
    throw new ApiError(403, "This server takes no requests from web pages.");
  const name = hostname.toLowerCase().replace(/^\[(.*)\]$/, "$1");
  if (isLoopback(address) && name !== "localhost" && !isLoopback(name))
    throw new ApiError(403, "This server answers only to localhost and to loopback addresses.");
}

/** Gives a request its place before its body is read. A body of unknown length counts as the largest. */
function admission({ requests, bytes }: typeof QUEUE): RequestHandler {
  const held = { requests: 0, bytes: 0 };
  return (request, response, next) => {
    const size = Number(request.headers["content-length"] ?? MOST_BODY_BYTES);
    if (size > MOST_BODY_BYTES) throw new ApiError(413, `A request may have ${MOST_BODY_BYTES / 2 ** 20} MiB at most.`);
    if (!request.is("application/json")) throw new ApiError(415, "Send a body with Content-Type: application/json.");
    if (held.requests >= requests || held.bytes + size > bytes) {
      response.set("retry-after", "1");
      throw new ApiError(429, "The server's queue is full. Try again shortly.", { code: "rate_limit_exceeded" });
    }
    held.requests++;
    held.bytes += size;
    response.once("close", () => {
      held.requests--;
      held.bytes -= size;
    });
    next();
  };
}

const EVENTS = "text/event-stream";
const sendEvent = (response: Response, data: string): void => void response.write(`data: ${data}\n\n`);

async function complete(answer: Answerer, model: string, incoming: Request, response: Response): Promise<void> {
  const request = parseRequest(incoming.body);
  incoming.body = undefined;
  const left = new AbortController();
  if (response.destroyed) return;
  response.once("close", () => left.abort());
  // The headers go with the first byte, so that a request which is refused still gets its status.
  response.set({ "content-type": request.stream ? EVENTS : "application/json", "cache-control": "no-cache" });
  const heartbeat = setInterval(() => response.write("\n"), HEARTBEAT);
  // A write after the end would fail, so the beat stops as soon as there is an answer.
  const answered = (onPartial?: Parameters<Answerer>[2]): Promise<Completion> =>
    answer(request, left.signal, onPartial).finally(() => clearInterval(heartbeat));
  if (!request.stream) return void response.end(JSON.stringify(wholeBody(await answered(), model)));
  const chunks = new Chunks(model, (chunk) => sendEvent(response, JSON.stringify(chunk)));
  chunks.end(await answered((index, partial) => chunks.add(index, partial)), request.stream.hasUsage);
  sendEvent(response, "[DONE]");
  response.end();
}

function sendError(error: unknown, response: Response, notify: Notify): void {
  if (response.destroyed) return;
  // Express gives a status to its own errors, such as for a body that is not JSON.
  const isTooLarge = error instanceof UserError && error.code === "OUT_OF_MEMORY";
  const status = (error as Partial<ApiError> | undefined)?.status ?? (isTooLarge ? 400 : 500);
  if (status === 500) notify(warning(phrase`A request failed: ${phraseOf(error)}`));
  const type = status === 429 ? "rate_limit_error" : status < 500 ? "invalid_request_error" : "server_error";
  const details = error instanceof ApiError ? error.details : {};
  const body = { error: { message: messageOf(error), type, param: null, code: null, ...details } };
  if (!response.headersSent) return void response.status(status).type("json").json(body);
  if (!response.get("content-type")?.startsWith(EVENTS)) return void response.end(JSON.stringify(body));
  sendEvent(response, JSON.stringify(body));
  response.end();
}

export async function listen(listening: Listening): Promise<Endpoint> {
  const { address, model, notify } = listening;
  const { default: express } = await import("express");
  const underWay = new Set<Promise<void>>();
  const card = { id: model, object: "model", created: Math.floor(Date.now() / 1000), owned_by: "grpo-ma" };

  const app = express().disable("x-powered-by").disable("etag");
  app.use((request, response, next) => {
    refuseStrangers(request, address);
    const key = request.headers.authorization?.replace(/^Bearer +/i, "") ?? "";
    response.locals.answer = listening.answererFor(digestOf(key));
    if (!response.locals.answer)
      throw new ApiError(401, "The API key is missing or wrong.", { code: "invalid_api_key" });
    next();
  });
  app.get("/v1/models", (_, response) => void response.json({ object: "list", data: [card] }));
  app.get("/v1/models/*name", (request, response) => {
    if (request.params.name.join("/") === model) return void response.json(card);
    throw new ApiError(404, `This server has only the model ${model}.`, { param: "model", code: "model_not_found" });
  });
  app.post(
    "/v1/chat/completions",
    admission(listening.queue ?? QUEUE),
    // A compressed body could grow far past the length by which it was admitted.
    express.json({ limit: MOST_BODY_BYTES, inflate: false }),
    async (request, response) => {
      const work = complete(response.locals.answer, model, request, response);
      underWay.add(work);
      await work.finally(() => underWay.delete(work));
    },
  );
  app.use(() => {
    const routes = "POST /v1/chat/completions and GET /v1/models";
    throw new ApiError(404, `This server has ${routes}. Set the client to use the Chat Completions API.`);
  });
  app.use((error: unknown, _: Request, response: Response, __: NextFunction) => sendError(error, response, notify));

  const server = createServer({ requestTimeout: REQUEST_TIMEOUT }, app);
  // A forward pass holds up timers, so with Node's 5 s a connection could be closed just as a client uses it again.
  server.keepAliveTimeout = 75_000;
  await once(server.listen({ host: address, port: listening.port, backlog: 1024 }), "listening");
  const { port } = server.address() as AddressInfo;
  return {
    baseURL: `http://${isIP(address) === 6 ? `[${address}]` : address}:${port}/v1`,
    async close() {
      const closed = new Promise((resolve) => server.close(resolve));
      server.closeAllConnections();
      await closed;
      await Promise.allSettled(underWay);
    },
  };
}
