import { isObject } from "../data/row.js";
import type { Agent } from "./agents/agent.js";
import type { BuiltInParts, Task } from "./task.js";

/** How a run's config names a task that was passed as an object. */
export const OBJECT_TASK = "(object)";

/** Finds the fields that only some rows of a data set have. */
export class OptionalFields {
  readonly names = new Set<string>();
  private readonly firstRows = new WeakMap<object, Set<string>>();

  /** Takes each row of each data set, as the rewards will get it. */
  see(dataset: object, row: unknown): void {
    if (!isObject(row)) return;
    const fields = Object.getOwnPropertyNames(row);
    const first = this.firstRows.get(dataset) ?? new Set(fields);
    this.firstRows.set(dataset, first);
    for (const name of fields) if (!first.has(name)) this.names.add(name);
    for (const name of first) if (!(name in row)) this.names.add(name);
  }
}

/** A task as one command uses it. */
export interface LoadedTask extends BuiltInParts {
  task: Task;
  origin: "built-in" | "module" | "object";
  /** A built-in name, a module's absolute path, or OBJECT_TASK. */
  name: string;
  /** The response's tags in this run. */
  sections: readonly string[];
  /** Present for a user's task, and filled in as its rows are read. */
  optionalFields?: OptionalFields;
  /** Runs the task's tools. Present if its responses are episodes and the command writes prompts. */
  agent?: Agent;
}
