/** The contract that a task fulfils, whether it is a user's or a built-in one. */
import type { Command, SettingsInput, TaskSettings } from "../config/schema.js";
import type { ImageInput, Mark, Size } from "../images/picture.js";
import type { Message, WrittenMessage } from "../model/chat/message.js";
import type { FunctionCall } from "../model/chat/row-calls.js";
import type { JsonObject } from "../util/files.js";
import type { Environment, McpServer, Situation, Tool, Untyped } from "./agents/tool.js";

export type { Message };

/** A row as it stands in the data file. */
// biome-ignore lint/suspicious/noExplicitAny: a task that declares no row type reads fields freely
export type AnyRow = Record<string, any>;

/** One response to one row. In an episode, `thought`, `answer` and `completion` are of the model's last turn. */
export interface Sample<Row = AnyRow> {
  row: Row;
  /** The thought, without its tags, trimmed. */
  thought: string;
  /** What the last answer tag holds, trimmed; with no such tag, all that follows the thought. */
  answer: string;
  /** The whole response, with its tags and without the end-of-turn token. */
  completion: string;
  /** The size of each of the row's images, upright and before any resizing. */
  images: Size[];
  /** The whole conversation: the prompt, the model's turns, and what tools and `respond` said. */
  messages: Message[];
  /** The response's calls of the row's `tools`, if the row has some and the task runs none. Empty if one cannot be read. */
  calls?: FunctionCall[];
  /** What the episode left of the task's `environment`. */
  state?: Untyped;
  /** What the task's `rollout` returned. */
  result?: Untyped;
}

/** `true` and `false` count as 1 and 0, and `null` abstains. The object is what autoevals' scorers return. */
export type RewardValue = number | boolean | null | { score: number | boolean | null };
export type Reward<Row = AnyRow> = (sample: Sample<Row>) => RewardValue | Promise<RewardValue>;
/** Takes several samples, and returns a value for each, in their order. */
export type ListReward<Row = AnyRow> = (samples: Sample<Row>[]) => RewardValue[] | Promise<RewardValue[]>;

export interface Score {
  /** Null if every reward abstained, or if the task has group rewards and the response stood alone. */
  reward: number | null;
  rewards: Record<string, number | null>;
}

/** What a task's `rollout` gets. The endpoint is OpenAI-compatible, and the key is valid for this episode alone. */
export interface RolloutCall<Row = AnyRow> {
  row: Row;
  baseURL: string;
  apiKey: string;
  model: string;
  /** Aborts when the episode has ended or the run stops. */
  signal: AbortSignal;
}

export interface Task<Row = AnyRow> {
  /** The user's message, or the whole conversation so far. */
  prompt?(row: Row): string | (Message | WrittenMessage)[];
  /** Takes the place of `prompt`: runs one episode of the user's own program against the model, and gives its result. */
  rollout?(episode: RolloutCall<Row>): unknown;
  /** Functions by name. The one named `accuracy` is what evaluation and pass@k report, or else the total is. */
  rewards?: Record<string, Reward<Row>>;
  /** Rewards that take all of a step's samples at once, and return a value for each. */
  batchRewards?: Record<string, ListReward<Row>>;
  /** Rewards that take all samples of one prompt, and return a value for each. They are not called on a lone sample. */
  groupRewards?: Record<string, ListReward<Row>>;
  /** The `rewards` that depend on their sample alone, or true for all. Equal responses to a row then share one call. */
  pure?: boolean | string[];
  /** Each reward's weight in the total, by its name. The default is 1. */
  weights?: Record<string, number>;
  /** Gives the total in place of the weighted sum. */
  combine?(rewards: Score["rewards"]): number | null;
  system?: string;
  /**
   * The response's tags, in order. The tree splits where the first closes. Default: ["think", "answer"]. With [], a
   * response has no tags and no thought, and all of it is the answer.
   */
  sections?: string[];
  /** Checks each row before the model loads, and returns it as the task wants it. A Zod schema fits. */
  schema?: { parse(row: unknown): Row };
  /** Computes more metrics for an evaluation, from all its scored samples. */
  metrics?(samples: (Sample<Row> & Score)[]): Record<string, number>;
  /** The response that `sft` teaches for a row with no `completion` of its own: text, or an episode's turns. */
  demonstration?(row: Row): string | WrittenMessage[] | Promise<string | WrittenMessage[]>;
  /** What the model may call, by name. */
  tools?: Record<string, Tool<Row>>;
  /** The `context` that each tool gets, by the tool's name, as in the AI SDK. */
  toolsContext?: Record<string, unknown>;
  /** Servers whose tools the model may call too, by name. */
  mcpServers?: Record<string, McpServer>;
  /** Answers a turn that has no calls with the user's next message, or ends the episode with null. */
  respond?(situation: Situation<Row>): string | null | Promise<string | null>;
  /** State that tools and `respond` may change. Each branch has its own. */
  environment?: Environment<Row>;
  /** The images that go before the text. Default: the row's `image` or `images`. */
  images?(row: Row): ImageInput[];
  /**
   * Set if responses hold positions, as lists in square brackets: [x, y] or [x1, y1, x2, y2]. Rewards then read them,
   * and a demonstration writes them, in pixels of the row's first image, whatever frame the model works in.
   */
  coordinates?: boolean;
  /** What to draw on the first image for one response: the truth, and what the model answered. */
  marks?(sample: Sample<Row> & Score): Mark[] | Promise<Mark[]>;
  /** Makes the rows when no data file is given. No test row may be among any seed's training rows. */
  generate?(split: "train" | "test", seed: number): AnyRow[];
}

/** All of a task's rewards by name, whichever way they are called. */
export function rewardsOf({ rewards, batchRewards, groupRewards }: Task): Record<string, Reward | ListReward> {
  return { ...rewards, ...batchRewards, ...groupRewards };
}

export const hasGroupRewards = ({ groupRewards = {} }: Task): boolean => Object.keys(groupRewards).length > 0;

/** A setting that takes files or rows, with its rows held to the type `Row`. They may have more fields. */
type WithRows<Source, Row> = Source extends string | string[] | undefined
  ? Source
  : Source extends unknown[]
    ? (Row & AnyRow)[]
    : { [Name in keyof Source]: WithRows<Source[Name], Row> };

/** Rows that a program passes have the task's row type, unless `columns` or the task's schema makes that of them. */
type RowsFit<Options, Row> =
  | { columns: object }
  | { task: { schema: object } }
  // This comes last, since the compiler's error explains the last alternative.
  | { [Key in keyof Options & ("data" | "evalData")]?: WithRows<Options[Key], Row> };

/** A command's options in the library, where the task may be an object. */
export type OptionsOf<C extends Command, Row> = Omit<SettingsInput<C>, "task"> & {
  task?: string | Task<Row>;
} & ("data" extends keyof SettingsInput<C> ? RowsFit<SettingsInput<C>, NoInfer<Row>> : unknown);

export type TaskOptions = TaskSettings & { unsafeNoSandbox: boolean; breaks?: unknown; answers?: unknown };

/** The parts of a task that only built-in tasks have. */
export interface BuiltInParts<Row = AnyRow> {
  /** Raise it whenever the rewards change, so that a resumed run does not rank its earlier scores with new ones. */
  revision?: number;
  /** Checks that the rewards can run here. */
  prepare?(): Promise<void>;
  /** Replaces `schema` for rows that hold paths, which are relative to `folder`. */
  read?(data: JsonObject, folder: string): Row;
  /** Checks, once and before the model loads, the files that a row names beside its images. */
  check?(row: Row, images: Size[]): Promise<void>;
}

/** Makes a built-in task for a command's settings. */
export type BuiltIn<Row = AnyRow> = (options: TaskOptions) => Task<Row> & BuiltInParts<Row>;
