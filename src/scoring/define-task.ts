/** The types by which the compiler checks one part of a task against another. */
import type { Tool, Untyped } from "./agents/tool.js";
import type { AnyRow, Task } from "./task.js";

/** What a Zod schema makes of a tool's input. The type of any other schema's is not known. */
type InputOf<Schema> = Schema extends { _output: infer Input } ? Input : Untyped;

/** No names are inferred when the caller gives the row's type, and any name is then allowed. */
type OrAny<Name extends string> = [Name] extends [never] ? string : Name;

/** A task as it is written. The compiler infers the rewards' `Name`, each tool's schema in `Inputs`, and the row's `Schema`. */
type Written<Row, Name extends string, Inputs, Schema> = Omit<Task<Row>, "weights" | "pure" | "tools"> & {
  [Kind in "rewards" | "batchRewards" | "groupRewards"]?: { [Key in Name]?: unknown };
} & {
  weights?: { [Key in OrAny<NoInfer<Name>>]?: number };
  pure?: boolean | OrAny<NoInfer<Name>>[];
  tools?: { [Key in keyof Inputs]: Tool<NoInfer<Row>, InputOf<Inputs[Key]>> & { inputSchema?: Inputs[Key] } };
  schema?: Schema;
};

/** A schema that takes other rows than it gives stays in the task's type, which frees `data` from the row's type. */
type Defined<Row, Schema> = Task<Row> &
  (Schema extends { _input: Row } ? unknown : Schema extends object ? { schema: Schema } : unknown);

type Has<Row, Key extends keyof Task> = Required<Pick<Task<Row>, Key>>;
type AnyInputs = Record<string, unknown>;

/**
 * Returns the task as it is; it only adds types. The row's type comes from `schema`, or from the parameter of `prompt`.
 * With `defineTask<Row>`, TypeScript infers nothing else, so tools' inputs and the names in `weights` go unchecked.
 */
export function defineTask<Row = AnyRow, Name extends string = never, Inputs = AnyInputs, Schema = object>(
  task: Written<Row, Name, Inputs, Schema> & { rewards: object; schema: object },
): Defined<Row, Schema> & Has<Row, "rewards">;
export function defineTask<Row = AnyRow, Name extends string = never, Inputs = AnyInputs>(
  task: Written<Row, Name, Inputs, unknown> & { rewards: object },
): Task<Row> & Has<Row, "rewards">;
export function defineTask<Row = AnyRow, Name extends string = never, Inputs = AnyInputs, Schema = unknown>(
  task: Written<Row, Name, Inputs, Schema>,
): Defined<Row, Schema>;
export function defineTask(task: object): object {
  return task;
}
