/** From the keys of a TRL recipe to settings. */
import { snakeCase } from "change-case";
import { z } from "zod";
import type { JsonObject } from "../util/files.js";
import { given, normalised, schemaOf, takes } from "./options.js";
import type { Command } from "./schema.js";
import { fraction, text, whole } from "./settings/setting.js";
import { HARMLESS, MISSING, TRL_DEFAULTS } from "./trl-keys.js";

/** TRL's defaults for the factors of a batch. */
const [BATCH, GENERATIONS] = [8, 8];
const TRACKERS = /^(wandb|mlflow|trackio|comet_ml|clearml|neptune|swanlab|dagshub|dvclive|codecarbon|flyte|azure_ml)$/;
const TRL_REWARDS = ["accuracy_reward", "reasoning_accuracy_reward", "think_format_reward"];

const shown = (value: unknown): string => (typeof value === "string" ? value : JSON.stringify(value)).slice(0, 80);

/**
 * Reads text that stands where a number or a switch belongs. TRL's recipes are YAML 1.1, in which yes and
 * no are booleans, and 1e-5 is text and so is often saved in quotes.
 */
export function unquoted(value: unknown): unknown {
  if (typeof value !== "string") return value;
  if (/^(yes|on|true|no|off|false)$/i.test(value)) return /^(yes|on|true)$/i.test(value);
  return /^-?\d*\.?\d+(e[+-]?\d+)?$/i.test(value) ? Number(value) : value;
}

/** Works out settings from the keys that only TRL has, and notes what became of each. */
export class Translation {
  readonly notes: string[] = [];
  readonly problems: string[] = [];
  /** The recipe's settings, and those that have been worked out. */
  readonly values: JsonObject;

  /** `keys` are those that only TRL has. A setting that the recipe or a flag gives wins over them. */
  constructor(
    private readonly keys: JsonObject,
    own: JsonObject,
    private readonly flags: JsonObject,
    private readonly command: Command,
  ) {
    this.values = given(own);
    // For this bound, null is no bound and not the default.
    if ("vllmImportanceSamplingClipMax" in own) this.values.vllmImportanceSamplingClipMax ??= null;
    this.trackers();
    this.rewardFunctions();
    // Our own recipes share keys such as epsilon_high, and there they have our meaning.
    if (Object.keys(keys).length === 0) return;
    this.lengths();
    this.batch();
    this.data();
    this.training();
    this.quantization();
    this.vllm();
    this.others();
  }

  /** A setting's value from the flags or the recipe, or undefined if it is missing or wrong. */
  private setting(key: string): unknown {
    const [field, value] = [schemaOf("train", key), this.flags[key] ?? this.values[key]];
    return value === undefined || !field ? undefined : field.safeParse(normalised("train", key, value)).data;
  }

  private read<T>(key: string, field: z.ZodType<T>): T | undefined {
    if (this.keys[key] === undefined) return undefined;
    const { data, error } = field.safeParse(
      field.safeParse(this.keys[key]).success ? this.keys[key] : unquoted(this.keys[key]),
    );
    if (error) this.problems.push(`${key} cannot be ${shown(this.keys[key])}. ${error.issues[0]?.message}.`);
    return data;
  }

  private derive(from: string, settings: JsonObject, remark = ""): void {
    const isFree = (key: string): boolean => this.flags[key] === undefined && this.values[key] === undefined;
    const free = Object.entries(settings).filter(([key]) => isFree(key));
    Object.assign(this.values, Object.fromEntries(free));
    const made = free.map(([key, value]) => `${snakeCase(key)}: ${shown(value)}`).join(", ");
    const winners = Object.keys(settings).map((key) => snakeCase(key));
    this.notes.push(made ? `${from} becomes ${made}.${remark}` : `${from} gives way to ${winners.join(" and ")}.`);
  }

  private replace(key: string, value: unknown): void {
    if (value === this.values[key] || shown(value) === shown(this.values[key])) return;
    this.notes.push(`${snakeCase(key)}: ${shown(this.values[key])} becomes ${shown(value)}.`);
    this.values[key] = value;
  }

  private trackers(): void {
    if (this.values.reportTo === undefined) return;
    const names = [this.values.reportTo].flat().map((name) => (name === "all" ? "tensorboard" : name));
    const missing = names.filter((name) => TRACKERS.test(String(name)) && !takes("train", "reportTo", name));
    if (missing.length > 0) this.notes.push(`Nothing is sent to ${missing.join(" or ")}; the run folder has the logs.`);
    const kept = names.filter((name) => !missing.includes(name));
    this.values.reportTo = kept.length > 1 ? kept : (kept[0] ?? "none");
  }

  /** TRL's command takes a dotted path, or the name of one of its own functions. */
  private rewardFunctions(): void {
    if (this.values.rewardFuncs === undefined || this.flags.rewardFuncs !== undefined) return;
    const written = [this.values.rewardFuncs].flat().map(String);
    const names = written.map((name) =>
      TRL_REWARDS.includes(name) ? `trl.rewards:${name}` : name.replace(/^([\w.]+)\.(?!py$)(\w+)$/, "$1:$2"),
    );
    const bare = names.filter((name) => /^\w+$/.test(name));
    if (bare.length > 0) {
      this.problems.push(
        `reward_funcs does not say where to find ${bare.join(", ")}. Write each as FILE.py:FUNCTION, or use task: math, ` +
          "which has rewards for accuracy and format. soft_punish_cache is the length penalty.",
      );
      delete this.values.rewardFuncs;
    } else if (names.some((name, i) => name !== written[i])) this.replace("rewardFuncs", names);
  }

  private lengths(): void {
    const prompt = this.read("max_prompt_length", whole(1));
    if (prompt)
      this.derive("max_prompt_length", { maxPromptTokens: prompt, longPrompts: "skip" }, " No prompt is cut.");
    // After the last round of calls, the model has one more turn.
    const rounds = this.read("max_tool_calling_iterations", whole(0));
    if (rounds !== undefined) this.derive("max_tool_calling_iterations", { maxTurns: rounds + 1 });
    const total = this.read("max_completion_length", whole(2));
    if (!total) return;
    const from = `max_completion_length: ${total}`;
    if (this.setting("think") === false) this.derive(from, { maxAnswerTokens: total });
    else {
      const thought = this.setting("maxThoughtTokens");
      const answer = Number(
        this.setting("maxAnswerTokens") ?? (thought ? total - Number(thought) : Math.ceil(total / 4)),
      );
      this.derive(from, { maxThoughtTokens: Math.max(1, total - answer), maxAnswerTokens: Math.max(1, answer) });
    }
  }

  /** TRL counts a batch in responses, on each device. */
  private batch(): void {
    const names = [
      "per_device_train_batch_size",
      "gradient_accumulation_steps",
      "num_processes",
      "generation_batch_size",
    ];
    const [each, steps, devices, sampled] = names.map((key) => this.read(key, whole(1)));
    // TRL counts a generation in micro-batches, of which a step has `gradient_accumulation_steps`.
    const microBatches = Number(unquoted(this.values.stepsPerGeneration));
    if (microBatches > 0) this.replace("stepsPerGeneration", Math.ceil(microBatches / (steps ?? 1)));
    const responses = sampled ?? (each ?? BATCH) * (steps ?? 1) * (devices ?? 1);
    const group = this.command === "sft" ? 1 : Number(this.values.numGenerations) || GENERATIONS;
    const remark = devices || sampled ? "" : " That is for one device: multiply it by the number that TRL ran on.";
    this.derive(`A batch of ${responses} responses`, { promptsPerStep: Math.ceil(responses / group) }, remark);
  }

  private data(): void {
    const column = this.read("dataset_prompt_column", text);
    if (column) this.derive("dataset_prompt_column", { columns: { prompt: column } });
    const subset = this.read("dataset_config", text) ?? this.read("dataset_config_name", text);
    const [train, test] = [this.read("dataset_train_split", text), this.read("dataset_test_split", text)];
    const strategies = z.union([z.enum(["no", "steps", "epoch"]), z.literal(false).transform(() => "no")]);
    const strategy = this.read("eval_strategy", strategies) ?? this.read("evaluation_strategy", strategies) ?? "no";
    const name = this.flags.data === undefined ? this.values.data : undefined;
    // A file has no splits, and a name with a colon already names its split.
    const hasSplits = typeof name === "string" && !/:|\.(jsonl?|parquet|[ct]sv|ya?ml)(\.gz)?$/i.test(name);
    const split = (which: string): string => [name, subset, which].filter(Boolean).join(":");
    if (hasSplits && (subset || train)) this.replace("data", split(train ?? "train"));
    else if (subset || (train && train !== "train"))
      this.notes.push("The data names no data set to take a split from.");
    if (this.setting("evalData") || this.setting("validationSplit")) return;
    if (hasSplits && strategy !== "no") this.derive(`eval_strategy: ${strategy}`, { evalData: split(test ?? "test") });
    else if (name !== undefined && (strategy !== "no" || this.values.evalSteps)) {
      this.notes.push("Nothing is evaluated. For that, set eval_data or validation_split.");
      delete this.values.evalSteps;
    }
  }

  private training(): void {
    const ratio = this.read("warmup_ratio", fraction);
    if (ratio && this.values.warmupSteps === 0) delete this.values.warmupSteps;
    if (ratio) this.derive("warmup_ratio", { warmupSteps: ratio });
    const stored = this.read("torch_dtype", z.enum(["auto", "float32", "bfloat16", "float16"]));
    if (this.read("bf16", z.boolean())) this.derive("bf16", { dtype: "bfloat16" });
    else if (stored) this.derive("torch_dtype", { dtype: stored === "float16" ? "auto" : stored });
    if (this.values.dtype === "float16") this.replace("dtype", "auto");
    for (const key of ["use_cpu", "no_cuda"]) if (this.read(key, z.boolean())) this.derive(key, { device: "cpu" });
    const resumes = z.boolean("Write true, which goes on from the newest checkpoint in output_dir");
    if (this.read("resume_from_checkpoint", resumes)) this.derive("resume_from_checkpoint", { resume: true });
    const { metricForBestModel: metric, epsilonHigh } = this.values;
    if (typeof metric === "string") this.replace("metricForBestModel", metric.replace(/^eval_/, ""));
    if (this.setting("lossType") === "cispo" && epsilonHigh !== undefined) {
      this.derive("With cispo, epsilon_high", { cispoCap: epsilonHigh });
      delete this.values.epsilonHigh;
    }
  }

  private quantization(): void {
    if (!this.setting("loadIn4bit")) return;
    this.read(
      "bnb_4bit_quant_type",
      z.literal("nf4", "Weights are quantised to nf4. A checkpoint saved in fp4 is read too"),
    );
  }

  /** TRL runs vLLM within the trainer unless it is told of a server. Our own sampler takes that place. */
  private vllm(): void {
    const mode = this.read("vllm_mode", z.enum(["server", "colocate"]));
    const [host, port] = [this.read("vllm_server_host", text), this.read("vllm_server_port", whole(1))];
    const hasServer = mode ? mode === "server" : (host ?? port ?? this.setting("vllmServerBaseUrl")) !== undefined;
    if (host ?? port) {
      const url = `http://${host && host !== "0.0.0.0" ? host : "localhost"}:${port ?? 8000}`;
      this.derive("The vLLM server's address", { vllmServerBaseUrl: url });
    }
    if (hasServer || !this.setting("useVllm") || this.flags.useVllm !== undefined) return;
    delete this.values.useVllm;
    this.notes.push(
      "use_vllm is not used, as the trainer's own sampler replaces a colocated vLLM. For a server, set vllm_mode: server.",
    );
  }

  private others(): void {
    for (const [reason, pattern] of HARMLESS) {
      const found = Object.keys(this.keys).filter((key) => pattern.test(key));
      if (found.length > 0) this.notes.push(`Not used, as ${reason}: ${found.join(", ")}.`);
    }
    const off: string[] = [];
    for (const [keys, pattern, advice] of MISSING) {
      for (const key of keys.split(" ").filter((key) => key in this.keys)) {
        if (pattern.test(JSON.stringify(unquoted(this.keys[key])))) off.push(key);
        else this.problems.push(`${key}: ${shown(this.keys[key])} is not supported. ${advice}`);
      }
    }
    if (off.length > 0) this.notes.push(`Not used, as they ask for what happens anyway: ${off.join(", ")}.`);
    if (this.command !== "train") return;
    const isMoot = (key: string): boolean =>
      (key.startsWith("lora") && this.setting("usePeft") === false) ||
      (key === "numGenerations" && (this.setting("thoughts") ?? this.setting("answers")) !== undefined) ||
      (key === "numTrainEpochs" && this.setting("maxSteps") !== undefined);
    const unset = Object.entries(TRL_DEFAULTS)
      .filter(([key]) => (this.flags[key] ?? this.values[key]) === undefined && !isMoot(key))
      .map(([key, value]) => `${snakeCase(key)}: ${value}`);
    if (unset.length > 0) this.notes.push(`The defaults here differ. To have TRL's, add ${unset.join(", ")}.`);
  }
}
