/** Gives responses their rewards. A reward that fails stops the run, since a silent 0 would be trained on. */
import { setMaxListeners } from "node:events";
import { inspect } from "node:util";
import pLimit, { type LimitFunction } from "p-limit";
import type { MachineSettings, RewardSettings } from "../../config/schema.js";
import type { ModelFiles } from "../../model/hub/model.js";
import { blame, must, phraseOf, UserError } from "../../util/errors.js";
import { type Notify, silent, warning } from "../../util/events.js";
import { sum } from "../../util/numbers.js";
import { option, phrase, type Wording } from "../../util/phrase.js";
import type { LoadedTask } from "../loaded-task.js";
import { closing } from "../sections.js";
import { hasGroupRewards, type Score, type Task } from "../task.js";
import { type Call, callTask, describe, groupsOf, inTime, type Response, type TaskRow, TimeUp } from "./call.js";
import { checkRead, type MissingRead, watchReads } from "./missing-fields.js";
import { functionName, isFunction, PythonFunctions } from "./python.js";
import type { RewardModel } from "./reward-model.js";
import { SingleCalls, type Values } from "./single-calls.js";
import { RewardThread } from "./thread.js";

function checked(value: unknown, who: string, place: string): number | null {
  if (value === null) return null;
  if (typeof value === "boolean" || Number.isFinite(value)) return Number(value);
  const shown = inspect(value, { maxStringLength: 60, depth: 0 });
  throw new UserError(`${who} returned ${shown} on ${place}. It must return a finite number, or null to abstain.`, {
    code: "REWARD_FAILED",
  });
}

/** Returns a warning if none of the responses closes its thought, or none has an answer. */
function formWarning({ sections }: LoadedTask, responses: readonly Response[]): Wording | undefined {
  const looked = responses.length === 1 ? "the first response" : `the first ${responses.length} responses`;
  const end = closing(must(sections[0]));
  const isEmpty = responses.every(({ sample }) => sample.answer === "");
  if (sections.length > 1 && !responses.some(({ sample }) => sample.completion.includes(end))) {
    const effect = isEmpty ? " and the answer that rewards read is empty" : "";
    return phrase`There is no ${end} in ${looked}, so no thought closes${effect}. If responses are not meant to have a
      thought, pass ${option("think", false)}, or give the task \`sections: []\` if they have no tags at all. Otherwise
      ask for the tags in the prompt, and when sampling try ${option("tags", "guided")} or more
      ${option("maxThoughtTokens")}.`;
  }
  if (!isEmpty) return undefined;
  return `The answer that rewards read is empty in ${looked}. Check that the prompt says where the answer goes.`;
}

/** Runs a call, and checks that it gives one value for each of its responses. */
async function valuesOf(call: Call, compute: () => unknown): Promise<Values> {
  const [who, where] = describe(call);
  let result: unknown;
  try {
    result = await compute();
  } catch (error) {
    throw error instanceof TimeUp
      ? error
      : new UserError(phrase`${who} failed on ${where}: ${phraseOf(error)}`, { cause: error, code: "REWARD_FAILED" });
  }
  const values = call.isBatch ? result : [result];
  if (!Array.isArray(values) || values.length !== call.responses.length) {
    throw new UserError(
      `${who} must return a list with one value for each of its ${call.responses.length} samples, on ${where}.`,
      { code: "REWARD_FAILED" },
    );
  }
  return call.responses.map(({ source }, i) => checked(values[i], who, source.place));
}

/** Lists one call of each reward for each response, of each batch reward for them all, and of each group reward for each group. */
function callsOf(task: Task, responses: Response[], groups: Response[][]): Call[] {
  const { rewards = {}, batchRewards = {}, groupRewards = {} } = task;
  return [
    ...responses.flatMap((one) => Object.keys(rewards).map((name) => ({ name, isBatch: false, responses: [one] }))),
    ...Object.keys(batchRewards).map((name) => ({ name, isBatch: true, responses })),
    ...groups.flatMap((group) => Object.keys(groupRewards).map((name) => ({ name, isBatch: true, responses: group }))),
  ];
}

export interface ScoreContext {
  /** What Python functions get as `trainer_state`. */
  progress?: { global_step: number; max_steps: number };
  /** Responses with the same key are one group. By default they are those of one prompt object, which is one tree. */
  groupKey?(source: TaskRow): unknown;
}

const ALONE =
  "Group rewards compare the responses to one prompt, so a response that stands alone, as an evaluation's greedy one " +
  "does, gets no value from them and no total. To have a score for it, give the task one of `rewards` named accuracy.";

export class Scorer implements Disposable {
  private readonly slots: LimitFunction;
  private readonly functions: string[];
  /** The tasks whose first responses have been checked for their form. */
  private readonly seenTasks = new Set<LoadedTask>();
  /** The reads of missing fields that `score` has yet to check. */
  private readonly missingReads: [Response, MissingRead][] = [];
  private readonly warnings = new Set<string>();
  private readonly ending = new AbortController();
  private readonly singles = new SingleCalls((call) => this.start(call));
  /** The thread of each task module, by the module's path. */
  private readonly threads = new Map<string, RewardThread>();
  private readonly models = new Map<string, RewardModel>();
  private process?: PythonFunctions;
  /** Whether a task has group rewards, which need all responses to a prompt in one call of `score`. `prepare` sets it. */
  needsWholeGroups = false;

  constructor(
    private readonly settings: RewardSettings,
    private readonly notify: Notify = silent,
    /** Where reward models run. */
    private readonly machine: MachineSettings = { device: "auto", dtype: "auto" },
  ) {
    setMaxListeners(Infinity, this.ending.signal);
    this.slots = pLimit(settings.rewardConcurrency);
    this.functions = settings.rewardFuncs ?? [];
    if ((settings.rewardWeights?.length ?? this.functions.length) !== this.functions.length) {
      throw new UserError(phrase`${option("rewardWeights")} needs one weight for each of ${option("rewardFuncs")}.`, {
        code: "BAD_OPTION",
      });
    }
  }

  /** The process that runs Python rewards and tools. It starts when it is first asked for. */
  get python(): PythonFunctions {
    this.process ??= new PythonFunctions();
    return this.process;
  }

  /** The reward models that `prepare` has opened, for the memory plan. */
  get modelFiles(): ModelFiles[] {
    return Array.from(this.models.values(), ({ files }) => files);
  }

  /** Loads the reward models' weights. Otherwise each model loads them when it first scores. */
  async loadModels(): Promise<void> {
    for (const model of this.models.values()) await model.load();
  }

  /** Starts what the tasks' rewards run in, so that a reward that cannot run is found before the model loads. */
  async prepare(tasks: Iterable<LoadedTask>, { needsRewards = true } = {}): Promise<void> {
    for (const { task, origin, name, prepare } of tasks) {
      const names = [
        ...Object.keys(task.rewards ?? {}),
        ...Object.keys(task.batchRewards ?? {}),
        ...Object.keys(task.groupRewards ?? {}),
        ...this.functions.map(functionName),
      ];
      if (needsRewards && names.length === 0)
        throw new UserError(phrase`The task ${name} has no rewards. Give it some, or pass ${option("rewardFuncs")}.`, {
          code: "BAD_TASK",
        });
      const twice = names.find((reward, i) => names.indexOf(reward) < i);
      if (twice) throw new UserError(`Two rewards are named ${JSON.stringify(twice)}.`, { code: "BAD_TASK" });
      this.needsWholeGroups ||= hasGroupRewards(task);
      await prepare?.();
      this.ending.signal.throwIfAborted();
      if (origin === "module" && !this.threads.has(name)) {
        const thread = new RewardThread(name, this.settings.rewardTimeout, (call, read) =>
          this.noteRead(call.responses, read),
        );
        this.threads.set(name, thread);
        await thread.ready;
      }
    }
    for (const spec of this.functions) await (isFunction(spec) ? this.python.load(spec) : this.openModel(spec));
  }

  private async openModel(id: string): Promise<void> {
    if (this.models.has(id)) return;
    const { RewardModel } = await import("./reward-model.js");
    this.models.set(id, await RewardModel.open(id, this.machine, this.notify));
  }

  /** Starts the rewards that take one sample, while other responses are still sampled. `score` collects their values. */
  begin(responses: readonly Response[]): void {
    for (const response of responses) {
      for (const name of Object.keys(response.source.task.task.rewards ?? {})) this.singles.begin(name, response);
    }
  }

  /** Gives each response its rewards and their total. */
  async score(responses: Response[], context: ScoreContext = {}): Promise<Score[]> {
    const { progress = { global_step: 0, max_steps: 0 }, groupKey = (source) => source } = context;
    const rewards = new Map(responses.map((response) => [response, [] as [string, number | null][]]));
    const record = (call: Call, values: Values): void => {
      for (const [i, response] of call.responses.entries()) rewards.get(response)?.push([call.name, values[i] ?? null]);
    };
    const calls = [...new Set(responses.map(({ source }) => source.task))].flatMap((loaded): Call[] => {
      const own = responses.filter(({ source }) => source.task === loaded);
      const message = !this.seenTasks.has(loaded) && formWarning(loaded, own);
      this.seenTasks.add(loaded);
      if (message) this.notify(warning(message));
      const groups = groupsOf(own, ({ source }) => groupKey(source));
      return callsOf(
        loaded.task,
        own,
        groups.filter((group) => group.length > 1),
      );
    });
    const results = await Promise.all(
      calls.map(async (call) =>
        call.isBatch ? (await this.start(call)).values : this.singles.valuesOf(call.name, must(call.responses[0])),
      ),
    )
      .catch((error: unknown) => {
        // Only a failure may drop the waiting calls, since `begin` may have queued some for a later step.
        this.slots.clearQueue();
        throw error;
      })
      .finally(() => {
        // A missing field is reported in place of the error that it may have made a reward throw.
        this.checkReads();
      });
    for (const [i, call] of calls.entries()) record(call, must(results[i]));
    for (const spec of this.functions) {
      const call = { name: functionName(spec), isBatch: true, responses };
      const compute = (): unknown =>
        this.models.get(spec)?.score(responses, this.ending.signal) ??
        this.inTime(this.python.call(spec, responses, progress), call);
      record(call, await valuesOf(call, compute));
    }
    return responses.map((response) => this.total(response, Object.fromEntries(must(rewards.get(response)))));
  }

  private noteRead(responses: readonly Response[], read: MissingRead): void {
    this.missingReads.push([must(responses[read.position]), read]);
  }

  private checkReads(): void {
    for (const [response, read] of this.missingReads.splice(0)) {
      const message = checkRead(response, read);
      if (message) this.warnOnce(message);
    }
  }

  private warnOnce(message: string): void {
    if (!this.warnings.has(message)) this.notify(warning(message));
    this.warnings.add(message);
  }

  private start(call: Call): Promise<{ values: Values; milliseconds: number }> {
    return this.slots(async () => {
      // A module's rewards are watched in their own thread.
      const local = call.responses.filter(({ source }) => source.task.origin === "object");
      using _ = watchReads(
        local.map(({ sample }) => sample),
        (read) => this.noteRead(local, read),
      );
      const begun = performance.now();
      return { values: await valuesOf(call, () => this.run(call)), milliseconds: performance.now() - begun };
    });
  }

  private run(call: Call): unknown {
    const { task, origin, name } = must(call.responses[0]).source.task;
    if (origin === "module") return must(this.threads.get(name)).call(call);
    const result = callTask(
      task,
      call.name,
      call.isBatch,
      call.responses.map(({ sample }) => sample),
    );
    // The built-in rewards have limits of their own.
    return origin === "object" ? this.inTime(result, call) : result;
  }

  private inTime(work: unknown, call: Call): Promise<unknown> {
    return inTime(work, call, this.settings.rewardTimeout, this.ending.signal);
  }

  private total({ source }: Response, rewards: Score["rewards"]): Score {
    const { task } = source.task;
    const uncalled = Object.keys(task.groupRewards ?? {}).filter((name) => !Object.hasOwn(rewards, name));
    if (uncalled.length > 0) {
      if (!("accuracy" in rewards)) this.warnOnce(ALONE);
      // A total of the other rewards alone would pass for the one that training raises.
      return { reward: null, rewards: { ...rewards, ...Object.fromEntries(uncalled.map((name) => [name, null])) } };
    }
    const weightOf = (name: string): number =>
      this.settings.rewardWeights?.[this.functions.map(functionName).indexOf(name)] ?? task.weights?.[name] ?? 1;
    const weighted = Object.entries(rewards).flatMap(([name, value]) =>
      value === null ? [] : [value * weightOf(name)],
    );
    if (weighted.length === 0) return { reward: null, rewards };
    const total = blame(`The task's combine failed on ${source.place}`, () =>
      task.combine ? task.combine(rewards) : sum(weighted),
    );
    return { reward: checked(total, "Combining the rewards", source.place), rewards };
  }

  [Symbol.dispose](): void {
    this.slots.clearQueue();
    this.ending.abort();
    for (const thread of this.threads.values()) thread[Symbol.dispose]();
    for (const model of this.models.values()) model[Symbol.dispose]();
    this.process?.[Symbol.dispose]();
  }
}
