import type { Agent } from "./agents/agent.js";
import type { BuiltInParts, Task } from "./task.js";

/** How a run's config names a task that was passed as an object. */
export const OBJECT_TASK = "(object)";

export interface LoadedTask extends BuiltInParts {
  task: Task;
  origin: "built-in" | "module" | "object";
  /** A built-in name, a module's absolute path, or OBJECT_TASK. */
  name: string;
  /** The response's tags in this run. */
  sections: readonly string[];
  /** Present if its responses are episodes, in a command that writes prompts. */
  agent?: Agent;
}
