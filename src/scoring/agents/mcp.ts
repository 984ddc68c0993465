/** Tools from MCP servers, which run as long as the command does. */
import { resolve } from "node:path";
import { z } from "zod";
import { phraseOf, UserError } from "../../util/errors.js";
import { phrase } from "../../util/phrase.js";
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

/** The agent's own limit ends a call, so the SDK's is put out of reach. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

const resultParts = z.array(
  z.looseObject({ type: z.string(), text: z.string().optional(), resource: z.looseObject({}).optional() }),
);

/** The model reads text only, so any other part is named by its type. */
export function textOfParts(parts: unknown): string {
  return resultParts
    .parse(parts)
    .map(({ type, text, resource }) => text ?? resource?.text ?? `[${type}]`)
    .join("\n");
}

/** The server starts in `folder`, and ends with `signal`. */
export async function mcpTools(
  name: string,
  server: McpServer,
  folder: string,
  signal: AbortSignal,
): Promise<[string, Tool][]> {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const { StdioClientTransport } = await import("@modelcontextprotocol/sdk/client/stdio.js");
  const client = new Client({ name: "grpo-ma", version: "1" });
  signal.addEventListener("abort", () => void client.close().catch(() => {}));
  let hasExited = false;
  client.onclose = () => {
    hasExited = true;
  };

  function executor(tool: string): Tool["execute"] {
    return async (input, { abortSignal }) => {
      const options = { signal: abortSignal, timeout: LONGEST_TIMER_MS };
      const result = await client.callTool({ name: tool, arguments: input }, undefined, options).catch((error) => {
        // Training on would teach the model that the tool never works.
        throw hasExited ? new UserError(`The MCP server "${name}" has exited.`) : error;
      });
      const text = textOfParts(result.content ?? []);
      if (result.isError) throw new Error(text);
      return text === "" ? (result.structuredContent ?? "") : text;
    };
  }

  const tools: [string, Tool][] = [];
  try {
    await client.connect(new StdioClientTransport({ ...server, cwd: resolve(folder, server.cwd ?? ".") }));
    let cursor: string | undefined;
    do {
      const page = await client.listTools({ cursor });
      for (const { name: tool, description, inputSchema } of page.tools) {
        tools.push([tool, { description, inputSchema, execute: executor(tool) }]);
      }
      cursor = page.nextCursor;
    } while (cursor);
  } catch (error) {
    throw new UserError(phrase`The MCP server "${name}" (${server.command}) gave no tools: ${phraseOf(error)}`);
  }
  return tools;
}
