import { z } from "zod";
import { given } from "../config/resolve.js";
import { type ResponseSettings, type RewardSettings, rewardSettings, taskSettings } from "../config/schema.js";
import { machine } from "../config/settings/machine-settings.js";
import { type Source, sourcesIn } from "../data/sources.js";
import { conditionsOf, type Where } from "../data/where.js";
import { resultSplits } from "../rollout/stages.js";
import type { Agent } from "../scoring/agents/agent.js";
import { type AgentSettings, openAgent } from "../scoring/agents/open-agent.js";
import { type LoadedTask, OBJECT_TASK } from "../scoring/loaded-task.js";
import { strayKeys } from "../scoring/module.js";
import { Scorer } from "../scoring/rewards/scorer.js";
import { tagsOf } from "../scoring/sections.js";
import { loadTasks, type Tasks } from "../tasks/registry.js";
import { UserError, withCode } from "../util/errors.js";
import type { Notify } from "../util/events.js";
import type { Reading } from "./check-row.js";
import { Dataset } from "./dataset.js";

type WorkspaceSettings = Partial<RewardSettings> &
  Partial<Pick<ResponseSettings, "tools" | "toolTimeout" | "branchAfter" | "maxTurns">> &
  Partial<Pick<Reading, "columns" | "systemPrompt" | "badRows" | "longPrompts" | "seed">> & {
    task?: string;
    think: boolean;
    /** Present in the commands that grow trees. */
    thoughts?: unknown;
    where?: Where;
  };

/** The options with a task object replaced by its name in a config. */
export function withTaskName(options: { task?: string | object }): Record<string, unknown> {
  return given({ ...options, task: typeof options.task === "object" ? OBJECT_TASK : options.task });
}

/** A command's tasks, data sets and scorer, which hold files, threads and processes until it ends. */
export class Workspace implements Disposable {
  private readonly datasets: Dataset[] = [];
  private readonly agents = new Map<LoadedTask, Agent | undefined>();

  private constructor(
    private readonly reading: Reading,
    readonly scorer: Scorer,
  ) {}

  /** `task` is what the caller passed, which may be an object. */
  static async open(
    settings: WorkspaceSettings,
    task: string | object | undefined,
    notify: Notify,
  ): Promise<Workspace> {
    const { columns, systemPrompt, badRows, longPrompts, seed = 0 } = settings;
    const rewards = rewardSettings.parse(settings);
    const tasks = await withCode("BAD_TASK", () =>
      loadTasks(task ?? settings.task, { ...settings, ...rewards, ...taskSettings.parse(settings) }),
    );
    const own = tasks.named?.origin === "built-in" ? undefined : tasks.named?.task;
    for (const message of strayKeys(own)) notify({ type: "warning", message });
    // A task with no tags has no thought, and the chat template, the limits and the run's config must know that too.
    if (tasks.named?.sections.length === 1) settings.think = false;
    const keepOriginals = rewards.rewardFuncs !== undefined;
    const choice = {
      conditions: conditionsOf(settings.where),
      filteredFields: new Set<string>(),
      badRows,
      longPrompts,
    };
    const workspace = new Workspace(
      { tasks, columns, systemPrompt, ...choice, seed, keepOriginals, notify },
      new Scorer(rewards, notify, z.object(machine).parse(settings)),
    );
    // `score` writes no prompts and has no such settings, so it starts no tools.
    if (settings.toolTimeout === undefined) return workspace;
    try {
      await workspace.addAgents({ ...settings, toolTimeout: settings.toolTimeout });
    } catch (error) {
      workspace[Symbol.dispose]();
      throw error;
    }
    return workspace;
  }

  /** Gives its tools to the task that was named, and to each that a manifest loads later. */
  private async addAgents(settings: WorkspaceSettings & AgentSettings): Promise<void> {
    const { tasks, agents } = this;
    const { named, load } = tasks;
    const equip = async (task: LoadedTask): Promise<LoadedTask> => {
      if (!agents.has(task)) agents.set(task, await openAgent(task, settings, () => this.scorer.python));
      return Object.assign(task, { agent: agents.get(task) });
    };
    if (settings.tools && !named) throw new UserError("--tools needs --task or --reward-funcs.");
    if (named) await equip(named);
    else tasks.load = async (source) => equip(await load(source));

    const results = settings.thoughts === undefined ? 0 : resultSplits(settings);
    if (results > 0 && !named?.agent)
      throw new UserError("--branch-after result needs a --task with tools or respond.");
    if (results >= (settings.maxTurns ?? 1)) {
      throw new UserError(
        `--branch-after splits after ${results} results, which needs --max-turns ${results + 1} or more.`,
      );
    }
  }

  get tasks(): Tasks {
    return this.reading.tasks;
  }

  async read(
    data: Source | readonly string[] | undefined,
    ...how: [split: "train" | "test", options?: Parameters<Dataset["read"]>[2]]
  ): Promise<Dataset> {
    const dataset = new Dataset(this.reading);
    this.datasets.push(dataset);
    await dataset.read(sourcesIn(data), ...how);
    return dataset;
  }

  /** The tasks of the rows read so far. */
  usedTasks(): LoadedTask[] {
    const named = this.tasks.named ? [this.tasks.named] : [];
    return [...new Set([...named, ...this.datasets.flatMap((dataset) => [...dataset.tasks])])];
  }

  tags(): string[] {
    return this.usedTasks().flatMap((task) => tagsOf(task.sections));
  }

  [Symbol.dispose](): void {
    for (const agent of this.agents.values()) agent?.[Symbol.dispose]();
    this.scorer[Symbol.dispose]();
    for (const dataset of this.datasets) dataset[Symbol.dispose]();
  }
}
