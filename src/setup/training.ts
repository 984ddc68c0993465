/** Works out all that a run needs short of the engine and a download of weights: its prompts, its length and its config. */
import { hash } from "node:crypto";
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { given } from "../config/options.js";
import type { Settings } from "../config/schema.js";
import { locateSource, sourcesIn } from "../data/sources.js";
import type { StoredModel } from "../policy/load.js";
import { type LoraPlan, planLora } from "../policy/lora-plan.js";
import { outlineOf } from "../policy/memory/outline.js";
import type { Prompt, Prompts } from "../rollout/responses.js";
import { FORMAT_VERSION, type RunConfig } from "../run/format.js";
import { locateFunction } from "../scoring/rewards/python.js";
import type { Scorer } from "../scoring/rewards/scorer.js";
import { must } from "../util/errors.js";
import { type Notify, note } from "../util/events.js";
import { checksumOf } from "../util/files.js";
import { range } from "../util/numbers.js";
import { encodePrompt, encodePrompts } from "./encode.js";
import { advisableSettings, type ModelText, readModel, type TrainingInputs, wallClock } from "./model.js";
import { hasOneSection, type Spec, type TrainingCommand } from "./resolve.js";
import { cannotResume, checkSameRun } from "./resume.js";
import { rewardChecksums } from "./reward-code.js";
import { evalSources } from "./row-reader.js";
import type { Rows } from "./rows.js";
import { type Success, teachableRows } from "./sft-rows.js";
import { sharedSystemPrompt } from "./system-message.js";
import { readTeacher } from "./teacher.js";

export interface EvaluationPrompts {
  name: string;
  prompts: Prompts;
  /** The indices of the set's rows that the model has been trained on. */
  trained: ReadonlySet<number>;
}

export interface Training<C extends TrainingCommand = TrainingCommand> extends ModelText, TrainingInputs {
  chat: ModelText["chat"];
  settings: Settings<C>;
  scorer: Scorer;
  evalSets: EvaluationPrompts[];
  /** What `sft` teaches from a run or from predictions, each with its prompt. */
  successes?: (Success & { prompt(): Prompt })[];
  steps: number;
  /** Returns what the run's config.json is to hold. It is a function because hashing a local model's weights takes time. */
  config(): RunConfig;
}

/** Returns the paths among the settings, made absolute so that the run can be resumed from any folder. */
function absolutePaths(settings: Settings<"sft">): Partial<Settings<"sft">> {
  const data = sourcesIn(settings.data).map(locateSource);
  const sets = evalSources(settings.evalData).map(([name, source]) => [name, locateSource(source)] as const);
  return {
    data: data.length > 1 ? data : data[0],
    evalData: sets[0]?.[0] ? Object.fromEntries(sets) : sets[0]?.[1],
    rewardFuncs: settings.rewardFuncs?.map(locateFunction),
    tools: settings.tools?.map(locateFunction),
    fromRun: settings.fromRun && resolve(settings.fromRun),
    predictions: settings.predictions && locateSource(settings.predictions),
    urdfs: settings.urdfs && resolve(settings.urdfs),
    out: settings.out && resolve(settings.out),
  };
}

/** A Hub model is pinned by its commit, and a local one by this checksum. */
function checksumOfWeights({ weights }: StoredModel): string {
  return checksumOf(...new Set(Array.from(weights.values(), ({ path }) => path).sort()));
}

function toolNamesOf(prompts: Prompts): string[] | undefined {
  const names = prompts.agent?.schemas.map((schema) => schema.function.name) ?? [];
  return names.length > 0 || prompts.row(0).templateKwargs?.tools ? names : undefined;
}

/** `checkpoint` is the folder of the checkpoint that a resumed run continues from. */
export async function prepareTraining<C extends TrainingCommand>(
  spec: Spec<C | "inspect" | "plan">,
  rows: Rows,
  notify: Notify,
  checkpoint?: string,
): Promise<Training<C>> {
  const { resumed } = spec;
  const command = spec.command === "sft" ? "sft" : "train";
  const settings = spec.settings as Settings<"sft"> & Partial<Settings<"train">>;
  const { scorer, evaluation } = rows;
  const chosen = must(rows.main);
  const taught =
    command === "sft" && !rows.successes && settings.badRows === "skip" ? teachableRows(chosen, notify) : chosen;
  // A teacher can train a model alone, but an evaluation needs rewards.
  const needsRewards = !settings.teacher || evaluation.length > 0;
  if (command === "train" || evaluation.length > 0) await scorer.prepare(rows.tasks, { needsRewards });

  const text = await readModel(spec, rows.tasks, notify, checkpoint);
  if (!text.chat.hasTemplate) notify(note("The model has no chat template, so prompts are plain text."));
  const prompts = encodePrompts(taught, text);
  // A row whose prompt is too long may have been skipped.
  const encoded = rows.successes && new Set(range(prompts.count).map((position) => prompts.row(position).index));
  const successes = rows.successes?.filter(({ row }) => encoded?.has(row));
  const evalSets = evaluation.map((set) => ({
    name: set.name,
    trained: set.trained,
    prompts: encodePrompts(set, text),
  }));
  const batches = Math.ceil((settings.numTrainEpochs * (successes?.length ?? prompts.count)) / settings.promptsPerStep);
  const steps = settings.maxSteps ?? batches * (settings.numIterations ?? 1);

  // A checkpoint holds all that it needs of the starting adapter, which may be gone by now.
  const { files, adapter } = text.source;
  const stored = await outlineOf({ files, adapter: checkpoint && resumed?.usePeft ? checkpoint : adapter }, notify);
  const teacher = settings.teacher ? await readTeacher(settings.teacher, text, prompts, notify) : undefined;
  const isGone = checkpoint && adapter && !existsSync(adapter) && resolve(adapter) === resumed?.adapter;
  const pinned = {
    ...settings,
    ...absolutePaths(settings),
    model: files.repository.id,
    revision: files.repository.commit,
    adapter: isGone ? resolve(adapter) : adapter,
    teacher: teacher?.name,
    task: spec.tasks.named?.name,
    maxSteps: steps,
  };
  const evalDigests = evaluation.map(({ name, dataset }) => name + dataset.digest);
  let weights: string | undefined;
  const configOf = (lora?: LoraPlan): RunConfig => {
    weights ??= stored.local && checksumOfWeights(stored.local);
    return {
      formatVersion: FORMAT_VERSION,
      command,
      ...given({ ...pinned, resume: undefined, ...(lora && { loraR: lora.rank, loraAlpha: lora.alpha }) }),
      digests: {
        data: chosen.dataset.digest,
        evalData: evalDigests.length > 0 ? hash("sha256", evalDigests.join()) : undefined,
        [settings.fromRun ? "fromRun" : "predictions"]: successes && hash("sha256", JSON.stringify(successes)),
      },
      rows: {
        training: must(rows.choice).now,
        evaluation: evaluation.map(({ name, indices, trained }) => ({
          set: name,
          count: indices.length,
          trained: trained.size,
        })),
        isComplete: rows.record.isComplete,
      },
      startedAt: wallClock(text.now),
      sharedSystemPrompt: sharedSystemPrompt(prompts),
      ...given({ hasOneSection: hasOneSection(spec.tasks) || undefined, toolNames: toolNamesOf(prompts) }),
      origins: {
        code: rewardChecksums(rows.tasks, [...(settings.rewardFuncs ?? []), ...(settings.tools ?? [])]),
        weights,
      },
    };
  };
  if (resumed) {
    checkSameRun(resumed, configOf(), settings.out);
    const { now, before = now } = must(rows.choice);
    if (now !== before)
      throw cannotResume(settings.out, "it would now train on other rows of its data than it has so far");
  }

  const lora = planLora(pinned, stored);
  return {
    ...text,
    settings: settings as Settings<C>,
    scorer,
    rewardModels: scorer,
    mayAdvise: advisableSettings(spec, text, [prompts, ...evalSets.map((set) => set.prompts)]),
    prompts,
    evalSets,
    successes: successes?.map((one) => ({ ...one, prompt: () => encodePrompt(chosen.dataset.row(one.row), text) })),
    stored,
    teacher,
    lora,
    steps,
    config: () => configOf(lora),
  };
}
