/** A request of OpenAI's Chat Completions API, and the errors that answer a bad one. */
import { z } from "zod";
import type { ToolSchema } from "../model/chat/call-formats.js";
import type { Message } from "../model/chat/message.js";
import { UserError } from "../util/errors.js";
import { jsonObject } from "../util/files.js";
import type { Wording } from "../util/phrase.js";

/** An error that a client gets with this HTTP status. `details` are the fields of OpenAI's error object. */
export class ApiError extends UserError {
  constructor(
    readonly status: number,
    message: Wording,
    readonly details: { code?: string; param?: string } = {},
  ) {
    super(message);
  }
}

export const MOST_CHOICES = 16;
const MOST_IMAGES = 64;

/** Clients send null for a field that is not set. */
const unset = <T extends z.ZodType>(field: T) => field.nullish().transform((value) => value ?? undefined);

/** A field that is taken only with the value at which it changes nothing. */
const only = (field: z.ZodType, what: string) =>
  unset(z.unknown().refine((value) => field.safeParse(value).success, `this server supports only ${what}`));

const textPart = z.object({ type: z.literal("text"), text: z.string() });
const inlineImage = z
  .string()
  .regex(/^data:[^,]{0,100};base64,/, "give the image as a base64 data: URL, since this server opens no URL or file")
  .transform((url) => Buffer.from(url.slice(url.indexOf(",") + 1), "base64"));
const imagePart = z.object({ type: z.literal("image_url"), image_url: z.object({ url: inlineImage }) });
const parts = z.preprocess(
  (content) => (typeof content === "string" ? [{ type: "text", text: content }] : content),
  z
    .array(
      z.discriminatedUnion("type", [textPart, imagePart], "this server supports only text and image_url parts"),
      "expected text or a list of parts",
    )
    .max(1024),
);

const toolCall = z.object({
  id: z.string(),
  type: z.literal("function").default("function"),
  function: z.object({ name: z.string(), arguments: z.string() }),
});

/** Clients send a reply back with fields of their own, so other fields are dropped and not refused. */
const message = z.discriminatedUnion(
  "role",
  [
    z.object({ role: z.literal(["system", "developer", "user"]), content: parts, name: unset(z.string()) }),
    z.object({ role: z.literal("tool"), content: parts, tool_call_id: z.string() }),
    z.object({
      role: z.literal("assistant"),
      content: unset(parts),
      tool_calls: unset(z.array(toolCall).max(128)),
      reasoning_content: unset(z.string()),
    }),
  ],
  "expected the role system, developer, user, assistant or tool",
);

const tool = z.object({
  type: z.literal("function", "this server supports only function tools"),
  function: z.object({
    name: z.string().regex(/^[\w.:-]{1,128}$/, "expected a name of letters, digits, _ and -"),
    description: unset(z.string()),
    parameters: unset(jsonObject),
    // Transformers adds the schema of a Python function's result.
    return: jsonObject.optional(),
  }),
});

const namedChoice = z.object({ type: z.literal("function"), function: z.object({ name: z.string() }) });
const stopText = z.string().min(1).max(256);
const tokenLimit = unset(z.int().min(1));
const ignored = z.unknown().optional();

const body = z.strictObject({
  model: unset(z.string()),
  messages: z.array(message).min(1).max(2048),
  tools: unset(z.array(tool).max(128)),
  tool_choice: unset(
    z.union([z.enum(["auto", "none", "required"]), namedChoice], "expected auto, none, required or a function"),
  ),
  parallel_tool_calls: unset(z.boolean()),
  max_tokens: tokenLimit,
  max_completion_tokens: tokenLimit,
  temperature: unset(z.number().min(0).max(2)),
  top_p: unset(z.number().min(0).max(1)),
  top_k: unset(z.int().min(-1)),
  seed: unset(z.number().refine(Number.isInteger, "expected an integer")),
  stop: unset(z.union([stopText, z.array(stopText).max(16)], "expected up to 16 strings of 1 to 256 characters")),
  n: unset(z.int().min(1).max(MOST_CHOICES)),
  logprobs: unset(z.boolean()),
  top_logprobs: unset(z.int().min(0).max(20)),
  stream: unset(z.boolean()),
  stream_options: unset(z.object({ include_usage: unset(z.boolean()) })),
  chat_template_kwargs: unset(z.strictObject({ enable_thinking: z.boolean().optional() })),
  frequency_penalty: only(z.literal(0), "0"),
  presence_penalty: only(z.literal(0), "0"),
  logit_bias: only(z.strictObject({}), "{}"),
  response_format: only(z.object({ type: z.literal("text") }), 'the type "text"'),
  modalities: only(z.tuple([z.literal("text")]), '["text"]'),
  store: only(z.literal(false), "false"),
  // These say who is asking and how to bill, and have no bearing on the reply.
  user: ignored,
  metadata: ignored,
  safety_identifier: ignored,
  service_tier: ignored,
  prompt_cache_key: ignored,
  prompt_cache_retention: ignored,
});

type Body = z.output<typeof body>;

/** A checked request. A sampling setting that is undefined takes the server's value. */
export interface ChatRequest {
  messages: Message[];
  /** The files of the images that the messages place, in order. */
  images: Buffer[];
  /** The tools that the model is shown and may call. */
  tools: ToolSchema[];
  /** Set if the reply must be a call, with the tool's name unless the model chooses it. */
  forcedCall?: { name?: string };
  allowsParallelCalls: boolean;
  templateKwargs?: Body["chat_template_kwargs"];
  maxTokens?: number;
  stop: string[];
  sampling: { temperature?: number; topK?: number; topP?: number };
  seed?: number;
  choices: number;
  /** If log-probabilities are wanted: how many of the likeliest tokens to list beside each. */
  topLogprobs?: number;
  stream?: { hasUsage: boolean };
}

export const invalid = (param: string, why: string, code = "invalid_value"): ApiError =>
  new ApiError(400, `Invalid '${param}': ${why}.`, { param, code });

function errorOf(issue: z.core.$ZodIssue): ApiError {
  if (issue.code !== "unrecognized_keys") {
    if (issue.path.length === 0) return new ApiError(400, "The body must be a JSON object.");
    return invalid(z.core.toDotPath(issue.path), issue.message);
  }
  const param = z.core.toDotPath([...issue.path, String(issue.keys[0]).slice(0, 100)]);
  return new ApiError(400, `This server does not support '${param}'.`, { param, code: "unsupported_parameter" });
}

function conversationOf(written: Body["messages"]): Pick<ChatRequest, "messages" | "images"> {
  const images: Buffer[] = [];
  const toolNames = new Map<string, string>();
  const messages = written.map(({ role, content, ...others }, i) => {
    const read: Message = { role: role === "developer" ? "system" : role, content: "" };
    for (const part of content ?? []) {
      if (part.type === "text") read.content += part.text;
      else {
        read.images = [...(read.images ?? []), read.content.length];
        if (images.push(part.image_url.url) > MOST_IMAGES) throw invalid("messages", `over ${MOST_IMAGES} images`);
      }
    }
    if ("name" in others && others.name) read.name = others.name;
    if ("reasoning_content" in others && others.reasoning_content) read.reasoning_content = others.reasoning_content;
    if ("tool_calls" in others && others.tool_calls?.length) {
      read.tool_calls = others.tool_calls;
      if (!content) read.hasNoContent = true;
      for (const call of others.tool_calls) toolNames.set(call.id, call.function.name);
    }
    if ("tool_call_id" in others) {
      // Some templates name the tool in its result, which OpenAI's form leaves out.
      Object.assign(read, { name: toolNames.get(others.tool_call_id), tool_call_id: others.tool_call_id });
      if (read.name === undefined) throw invalid(`messages[${i}].tool_call_id`, "no earlier call has this id");
    }
    return read;
  });
  return { messages, images };
}

const NO_PARAMETERS = { type: "object", properties: {} };

function toolsOf({ tools: given = [], tool_choice: choice }: Body): Pick<ChatRequest, "tools" | "forcedCall"> {
  const tools = given.map(({ type, function: { name, description = "", parameters = NO_PARAMETERS, ...result } }) => ({
    type,
    function: { name, description, parameters, ...result },
  }));
  if (choice === "none") return { tools: [] };
  if (choice === undefined || choice === "auto") return { tools };
  const names = tools.map((one) => one.function.name);
  const name = choice === "required" ? (names.length > 1 ? undefined : names[0]) : choice.function.name;
  if (names.length === 0 || (name !== undefined && !names.includes(name)))
    throw invalid("tool_choice", "it asks for a tool that is not among 'tools'");
  return { tools, forcedCall: { name } };
}

/** Dividing the logits by a lower temperature than this could overflow, and would change nothing else. */
const COLDEST = 1e-5;

export function parseRequest(json: unknown): ChatRequest {
  const { data, error } = body.safeParse(json);
  if (!data) throw errorOf(error.issues[0] as z.core.$ZodIssue);
  const { temperature, top_k: topK, top_p: topP } = data;
  if (data.top_logprobs && !data.logprobs) throw invalid("top_logprobs", "it needs 'logprobs' to be true");
  const isGreedy = topP === 0 || (temperature !== undefined && temperature < COLDEST);
  return {
    ...conversationOf(data.messages),
    ...toolsOf(data),
    allowsParallelCalls: data.parallel_tool_calls ?? true,
    templateKwargs: data.chat_template_kwargs,
    maxTokens: data.max_completion_tokens ?? data.max_tokens,
    stop: [data.stop ?? []].flat(),
    sampling: isGreedy ? { temperature: 0 } : { temperature, topK: topK === -1 ? 0 : topK, topP },
    seed: data.seed,
    choices: data.n ?? 1,
    topLogprobs: data.logprobs ? (data.top_logprobs ?? 0) : undefined,
    stream: data.stream ? { hasUsage: data.stream_options?.include_usage ?? false } : undefined,
  };
}
