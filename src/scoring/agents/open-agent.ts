/** Gathers a task's tools, from its own keys and from --tools, before any prompt is written. */
import { setMaxListeners } from "node:events";
import { dirname } from "node:path";
import { z } from "zod";
import type { ResponseSettings } from "../../config/schema.js";
import { stringifyExact } from "../../model/chat/exact-json.js";
import { blame, blameAsync, UserError } from "../../util/errors.js";
import type { Notify } from "../../util/events.js";
import { readJson, validate } from "../../util/files.js";
import type { LoadedTask } from "../loaded-task.js";
import { callable } from "../module.js";
import { functionName, type PythonFunctions } from "../rewards/python.js";
import { Agent, type ReadyTool } from "./agent.js";
import { checkedContext, inputSchemaOf, serverSchemaOf } from "./input-schema.js";
import { mcpServers, mcpTools } from "./mcp.js";
import type { McpServer, Tool } from "./tool.js";

export type AgentSettings = Pick<ResponseSettings, "tools" | "toolTimeout">;

const toolShape = z
  .object({
    description: z.union([z.string(), callable]).optional(),
    execute: callable,
    inputSchema: z.unknown().optional(),
  })
  .loose()
  .refine(({ inputSchema, parameters }) => inputSchema || !parameters, 'the schema\'s key is "inputSchema"');

const agentShape = z.object({
  tools: z.record(z.string(), toolShape, "expected tools by name").optional(),
  toolsContext: z.record(z.string(), z.unknown(), "expected a context for each tool, by its name").optional(),
  mcpServers: mcpServers.optional(),
  respond: callable.optional(),
  environment: z
    .object({ start: callable, fork: callable.optional(), outcome: callable.optional(), close: callable.optional() })
    .optional(),
});

async function taskTool(name: string, tool: Tool, given: unknown): Promise<ReadyTool> {
  const schema = await blameAsync(`The inputSchema of the tool "${name}"`, () => inputSchemaOf(tool.inputSchema));
  const context = await blameAsync(`The task's toolsContext.${name} does not fit that tool's contextSchema`, () =>
    checkedContext(tool.contextSchema, given),
  );
  const description = blame(`The description of the tool "${name}"`, () =>
    z
      .string()
      .parse(typeof tool.description === "function" ? tool.description({ context: given }) : (tool.description ?? "")),
  );
  return { tool, description, context, ...schema };
}

async function pythonTool(spec: string, python: PythonFunctions): Promise<ReadyTool> {
  const { description, parameters: inputSchema, return: returns } = await python.describeTool(spec);
  // The arguments travel as text, since `JSON.stringify` cannot write a large integer.
  const execute = (input: unknown): Promise<unknown> => python.callTool(spec, stringifyExact(input));
  return { ...(await taskTool(functionName(spec), { description, inputSchema, execute }, undefined)), returns };
}

/** Starts a task's tools. Gives undefined for a task whose response is one turn. */
export async function openAgent(
  { task, name, origin }: LoadedTask,
  settings: AgentSettings,
  python: () => PythonFunctions,
  notify: Notify,
): Promise<Agent | undefined> {
  const { toolsContext } = validate(agentShape, task, origin === "module" ? name : "The task");
  const ending = new AbortController();
  setMaxListeners(Infinity, ending.signal);
  const tools = new Map<string, ReadyTool>();
  function add(key: string, tool: ReadyTool): void {
    if (tools.has(key)) throw new UserError(`Two tools are named "${key}".`);
    tools.set(key, tool);
  }
  async function addServers(servers: Record<string, McpServer>, folder: string): Promise<void> {
    for (const [serverName, server] of Object.entries(servers)) {
      for (const [key, tool] of await mcpTools(serverName, server, folder, ending.signal)) {
        add(key, { tool, description: String(tool.description), ...(await serverSchemaOf(tool.inputSchema)) });
      }
    }
  }
  try {
    for (const [key, tool] of Object.entries(task.tools ?? {}))
      add(key, await taskTool(key, tool, toolsContext?.[key]));
    await addServers(task.mcpServers ?? {}, origin === "module" ? dirname(name) : ".");
    for (const spec of settings.tools ?? []) {
      if (spec.endsWith(".json")) await addServers(readJson(spec, z.object({ mcpServers })).mcpServers, dirname(spec));
      else add(functionName(spec), await pythonTool(spec, python()));
    }
    if (task.rollout && (tools.size > 0 || task.respond || task.environment))
      throw new UserError(
        "A task's rollout runs its own tools, so it takes no tools, servers, respond or environment.",
      );
    if (tools.size > 0 || task.respond || task.rollout)
      return new Agent(task, tools, settings.toolTimeout, ending, notify);
    if (task.environment)
      throw new UserError("The task has an environment, and neither tools nor respond to act on it.");
    ending.abort();
    return undefined;
  } catch (error) {
    ending.abort();
    throw error;
  }
}
