/** Tools from MCP servers, which run as long as the command does. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { resolve } from "node:path";
import { createInterface } from "node:readline";
import { isDeepStrictEqual } from "node:util";
import type { Transport } from "@modelcontextprotocol/sdk/shared/transport.js";
import { z } from "zod";
import { jsonOrUndefined, parseExact, stringifyExact } from "../../model/chat/exact-json.js";
import { phraseOf, UserError } from "../../util/errors.js";
import { phrase } from "../../util/phrase.js";
import { textOfParts } from "./results.js";
import type { McpServer, Tool } from "./tool.js";

export const mcpServers = z.record(
  z.string(),
  z.object({
    command: z.string("expected the program to start; servers behind a URL are not supported"),
    args: z.array(z.string()).optional(),
    env: z.record(z.string(), z.string()).optional(),
    cwd: z.string().optional(),
  }),
);

/** The agent's own time limit ends a call, so the SDK's is put out of reach. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;
/** How long a server has to exit after its input has closed. */
const EXIT_MS = 2000;

// These take the place of the SDK's listTools and callTool, which refuse a whole server over one schema that Ajv dislikes.
const anyValue = z.unknown().optional();
const toolPage = z.object({
  tools: z.array(
    z.object({
      name: z.string(),
      description: z.string().nullish(),
      inputSchema: z.looseObject({ type: anyValue, properties: anyValue, required: anyValue }).optional(),
    }),
  ),
  nextCursor: z.string().nullish(),
});
const callResult = z.object({
  content: z.array(z.looseObject({})).nullish(),
  structuredContent: anyValue,
  isError: z.boolean().nullish(),
});

type Message = Parameters<Transport["send"]>[0];

/** A structured result keeps its large integers. Other messages hold only numbers, since Ajv takes no bigint as a bound. */
function messageIn(line: string): Message | undefined {
  try {
    const message = JSON.parse(line);
    return message.result?.structuredContent ? (parseExact(line) as Message) : message;
  } catch {
    return undefined;
  }
}

/** A result's text normally repeats its `structuredContent`. An error's text is often only a summary of it. */
function resultText({ content, structuredContent, isError }: z.infer<typeof callResult>): string {
  const text = textOfParts(content ?? []);
  const isRepeated = isError
    ? isDeepStrictEqual(jsonOrUndefined(text), structuredContent)
    : content?.some((part) => part.text);
  if (isRepeated || structuredContent === undefined || structuredContent === null) return text;
  return [text, stringifyExact(structuredContent, { separators: [",", ":"] })].filter(Boolean).join("\n");
}

/**
 * Starts a server, and exchanges lines of JSON with it. The SDK's own transport gives up on a line of over 10 MB, cannot
 * write a large integer, and leaves a hung server behind when the command exits.
 */
async function startServer({ command, args = [], env, cwd }: McpServer, folder: string): Promise<Transport> {
  const { getDefaultEnvironment } = await import("@modelcontextprotocol/sdk/client/stdio.js");
  const child = spawn(command, args, {
    cwd: resolve(folder, cwd ?? "."),
    env: { ...getDefaultEnvironment(), ...env },
    stdio: ["pipe", "pipe", "inherit"],
  });
  await once(child, "spawn");
  const unanswered = new Set<unknown>();
  const transport: Transport = {
    async start() {
      child.on("close", () => transport.onclose?.()).stdin.on("error", () => {});
      createInterface({ input: child.stdout }).on("line", (line) => {
        const message = messageIn(line);
        // Some servers log to standard output.
        if (!message?.jsonrpc) return;
        if (!("method" in message)) unanswered.delete(message.id);
        transport.onmessage?.(message);
      });
    },
    async send(message) {
      if ("method" in message && "id" in message) unanswered.add(message.id);
      child.stdin.write(`${stringifyExact(message)}\n`);
    },
    async close() {
      child.stdin.end();
      if (unanswered.size > 0) child.kill("SIGKILL");
      else setTimeout(() => child.kill("SIGKILL"), EXIT_MS).unref();
    },
  };
  return transport;
}

/** Lists a server's tools. The server starts in `folder`, and ends with `signal`. */
export async function mcpTools(
  name: string,
  server: McpServer,
  folder: string,
  signal: AbortSignal,
): Promise<[string, Tool][]> {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const client = new Client({ name: "grpo-ma", version: "1" });
  signal.addEventListener("abort", () => void client.close().catch(() => {}));
  let hasExited = false;
  client.onclose = () => {
    hasExited = true;
  };

  function executor(tool: string): Tool["execute"] {
    return async (input, { abortSignal }) => {
      const request = { method: "tools/call", params: { name: tool, arguments: input } };
      const options = { signal: abortSignal, timeout: LONGEST_TIMER_MS };
      const result = await client.request(request, callResult, options).catch((error) => {
        // Training on would teach the model that the tool never works.
        throw hasExited ? new UserError(`The MCP server "${name}" has exited.`) : error;
      });
      // Servers report their own exceptions in this way too, so it counts as a throw.
      if (result.isError) throw new Error(resultText(result));
      return resultText(result);
    };
  }

  const tools: [string, Tool][] = [];
  try {
    await client.connect(await startServer(server, folder));
    let cursor: string | null | undefined;
    do {
      const page = await client.request({ method: "tools/list", params: cursor ? { cursor } : {} }, toolPage);
      for (const { name: tool, description, inputSchema } of page.tools) {
        tools.push([tool, { description: description ?? "", inputSchema, execute: executor(tool) }]);
      }
      cursor = page.nextCursor;
    } while (cursor);
  } catch (error) {
    throw new UserError(phrase`The MCP server "${name}" (${server.command}) gave no tools: ${phraseOf(error)}`);
  }
  return tools;
}
