/** Gathers a task's tools, from its own keys and from --tools, before any prompt is written. */
import { setMaxListeners } from "node:events";
import { dirname } from "node:path";
import { z } from "zod";
import type { ResponseSettings } from "../../config/schema.js";
import { blameAsync, UserError } from "../../util/errors.js";
import { readJson, validate } from "../../util/files.js";
import type { LoadedTask } from "../loaded-task.js";
import { callable } from "../module.js";
import { functionName, type PythonProcess } from "../rewards/python.js";
import { Agent, RETURNS, type ReadyTool } from "./agent.js";
import { inputSchemaOf } from "./input-schema.js";
import { mcpServers, mcpTools } from "./mcp.js";
import type { McpServer } from "./tool.js";

export type AgentSettings = Pick<ResponseSettings, "tools" | "toolTimeout">;

const toolShape = z
  .object({ description: z.string().optional(), execute: callable, inputSchema: z.unknown().optional() })
  .loose()
  .refine(({ inputSchema, parameters }) => inputSchema || !parameters, 'the schema\'s key is "inputSchema"');

const agentShape = z.object({
  tools: z.record(z.string(), toolShape, "expected tools by name").optional(),
  mcpServers: mcpServers.optional(),
  respond: callable.optional(),
  environment: z
    .object({ start: callable, fork: callable.optional(), outcome: callable.optional(), close: callable.optional() })
    .optional(),
});

async function pythonTool(spec: string, python: PythonProcess): Promise<[string, ReadyTool["tool"]]> {
  const { description, parameters: inputSchema, return: returns } = await python.describeTool(spec);
  const execute = (input: unknown): Promise<unknown> => python.callTool(spec, input);
  return [functionName(spec), { description, inputSchema, execute, [RETURNS]: returns }];
}

/** Undefined for a task whose response is one turn. */
export async function openAgent(
  { task, name, origin }: LoadedTask,
  settings: AgentSettings,
  python: () => PythonProcess,
): Promise<Agent | undefined> {
  validate(agentShape, task, origin === "module" ? name : "The task");
  const ending = new AbortController();
  setMaxListeners(Infinity, ending.signal);
  const found = Object.entries(task.tools ?? {});
  async function addServers(servers: Record<string, McpServer>, folder: string): Promise<void> {
    for (const [key, server] of Object.entries(servers))
      found.push(...(await mcpTools(key, server, folder, ending.signal)));
  }
  try {
    await addServers(task.mcpServers ?? {}, origin === "module" ? dirname(name) : ".");
    for (const spec of settings.tools ?? []) {
      if (spec.endsWith(".json")) await addServers(readJson(spec, z.object({ mcpServers })).mcpServers, dirname(spec));
      else found.push(await pythonTool(spec, python()));
    }
    const tools = new Map<string, ReadyTool>();
    for (const [key, tool] of found) {
      if (tools.has(key)) throw new UserError(`Two tools are named "${key}".`);
      const schema = await blameAsync(`The inputSchema of the tool "${key}"`, () => inputSchemaOf(tool.inputSchema));
      tools.set(key, { tool, ...schema });
    }
    if (tools.size > 0 || task.respond) return new Agent(task, tools, settings.toolTimeout, ending);
    if (task.environment)
      throw new UserError("The task has an environment, and neither tools nor respond to act on it.");
    ending.abort();
    return undefined;
  } catch (error) {
    ending.abort();
    throw error;
  }
}
