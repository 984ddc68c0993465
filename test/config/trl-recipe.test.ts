import { readFileSync } from "node:fs";
import { snakeCase } from "change-case";
import { describe, expect, it } from "vitest";
import { parseSettings } from "../../src/config/options.js";
import { readRecipe } from "../../src/config/recipe.js";
import { TRL_DEFAULTS } from "../../src/config/trl-keys.js";
import { resolve } from "../../src/setup/resolve.js";
import { scheduleAt } from "../../src/train/schedule.js";
import { file } from "../support/files.js";

const NAMES = "model_name_or_path: org/model\ndataset_name: org/rows\noutput_dir: runs/a\n";

function read(text, flags = {}, command = "train") {
  const said = [];
  const written = readRecipe(file("a.yaml", NAMES + text), command, {
    flags,
    notify: ({ message }) => said.push(message),
  });
  return { settings: parseSettings(command, { ...written, ...flags }), said: said.join("\n") };
}

const TYPICAL = `model_revision: main
torch_dtype: bfloat16
attn_implementation: flash_attention_2
dataset_config: default
dataset_prompt_column: problem
bf16: True
use_vllm: true
vllm_gpu_memory_utilization: 0.7
do_eval: true
eval_strategy: steps
eval_steps: 50
per_device_train_batch_size: 16
per_device_eval_batch_size: 16
gradient_accumulation_steps: 4
gradient_checkpointing: yes
gradient_checkpointing_kwargs: {use_reentrant: false}
optim: adamw_torch
learning_rate: 2.0e-05
lr_scheduler_type: constant_with_warmup
warmup_ratio: 0.1
max_steps: -1
num_generations: 16
max_prompt_length: 512
max_completion_length: 1024
top_k: null
min_p: null
repetition_penalty: 1.0
scale_rewards: false
use_peft: true
lora_target_modules: all-linear
load_in_4bit: false
use_bnb_nested_quant: true
push_to_hub: true
hub_model_id: mine
logging_steps: 1
save_strategy: "no"
report_to: [tensorboard, comet_ml]
reward_funcs: [think_format_reward, my_lib.rewards.short, rewards.py:right]
`;

describe("a TRL recipe", () => {
  it("is read in one launch, and every key that is no setting is accounted for", () => {
    const { settings, said } = read(TYPICAL);
    expect(settings).toMatchObject({
      data: "org/rows:default:train",
      evalData: "org/rows:default:test",
      columns: { prompt: "problem" },
      dtype: "bfloat16",
      numGenerations: 16,
      promptsPerStep: 4,
      maxThoughtTokens: 768,
      maxAnswerTokens: 256,
      maxPromptTokens: 512,
      longPrompts: "skip",
      lrSchedulerType: "constant",
      warmupSteps: 0.1,
      scaleRewards: "none",
      reportTo: ["tensorboard"],
      rewardFuncs: ["trl.rewards:think_format_reward", "my_lib.rewards:short", "rewards.py:right"],
    });
    expect([settings.maxSteps, settings.loraTargetModules]).toEqual([undefined, undefined]);
    for (const word of [
      "push_to_hub",
      "attn_implementation",
      "save_strategy",
      "use_bnb_nested_quant",
      "comet_ml",
      "loss_type: dapo",
    ]) {
      expect(said).toContain(word);
    }
  });

  it.each([
    ["bf16: true", {}, { useVllm: false }],
    ["vllm_mode: colocate\nvllm_server_port: 1", {}, { useVllm: false }],
    ["bf16: true", { useVllm: true }, { useVllm: true }],
    ["vllm_mode: server", {}, { useVllm: true, vllmServerBaseUrl: "http://localhost:8000" }],
    [
      "vllm_server_host: 0.0.0.0\nvllm_server_port: 81",
      {},
      { useVllm: true, vllmServerBaseUrl: "http://localhost:81" },
    ],
    ["vllm_importance_sampling_cap: 2", {}, { useVllm: true, vllmImportanceSamplingClipMax: 2 }],
    ["vllm_importance_sampling_cap: null", {}, { vllmImportanceSamplingClipMax: 3 }],
    ["vllm_importance_sampling_clip_max: null", {}, { vllmImportanceSamplingClipMax: null }],
  ])("with use_vllm, %j and the flags %j uses a server only if it means one", (text, flags, wanted) => {
    expect(read(`use_vllm: true\n${text}`, flags).settings).toMatchObject(wanted);
  });

  it("allows one turn more than it allows rounds of tool calls", () => {
    expect(read("max_tool_calling_iterations: 2").settings.maxTurns).toBe(3);
  });

  it("has all its problems listed at once, with those of the flags", () => {
    const text = `load_in_4bit: true\nbnb_4bit_quant_type: fp4\nmin_p: 0.1\nloss_type: bnpo\nlerning_rate: 1\nzzz: 1\nnum_generations: many
reward_funcs: [accuracy, format]\npush_to_hub: true`;
    const lines = [
      /^The settings have 8 problems:$/,
      /"lerning_rate". Did you mean "learning_rate"\?$/,
      /unknown setting "zzz".$/,
      /where to find accuracy, format/,
      /bnb_4bit_quant_type cannot be fp4/,
      /min_p: 0.1 is not supported/,
      /`lossType` cannot be 'bnpo'/,
      /`numGenerations` cannot be 'many'/,
      /`beta` cannot be -1/,
    ];
    const message = expect.toSatisfy(
      (all) => all.split("\n").length === 9 && all.split("\n").every((line, i) => lines[i].test(line)),
    );
    expect(() => read(text, { beta: -1 })).toThrow(expect.objectContaining({ message }));
  });

  it.each([
    [{ algorithm: "grpo-ma" }, { algorithm: "grpo-ma", thoughts: 4, answers: 4 }],
    [{ answers: 2 }, { algorithm: "grpo-ma", thoughts: 8, answers: 2 }],
    [{ thoughts: 2 }, { algorithm: "grpo-ma", thoughts: 2, answers: 8 }],
    [{ think: false }, { thoughts: 16, maxAnswerTokens: 100 }],
    [{ maxAnswerTokens: 10 }, { maxThoughtTokens: 90 }],
    [{}, { algorithm: "grpo", thoughts: 16 }],
    [
      { think: false, branchAfter: ["result"] },
      { algorithm: "grpo-ma", thoughts: 4, answers: 4 },
    ],
    [{ think: false, thoughts: 2 }, { thoughts: 2 }],
  ])("keeps its group and its length with the flags %j", async (flags, wanted) => {
    const path = file("a.yaml", `${NAMES}task: arithmetic\nnum_generations: 16\nmax_completion_length: 100`);
    const { settings } = await resolve("train", { ...readRecipe(path, "train", { flags }), ...flags }, () => {});
    expect(settings).toMatchObject(wanted);
  });

  it("gives cispo its bound from epsilon_high, which a recipe of ours does not", () => {
    const text = "loss_type: cispo\nepsilon_high: 3\n";
    expect(read(`${text}bf16: true`).settings.cispoCap).toBe(3);
    expect(read(text)).toMatchObject({ settings: { cispoCap: 5 }, said: "" });
  });

  it("has TRL's batch of 8 responses if it gives none, which a recipe of ours does not", () => {
    expect(read("bf16: true\nnum_generations: 4").settings.promptsPerStep).toBe(2);
    expect(read("num_generations: 4").said).toBe("");
  });

  it("counts sft's batch in rows", () => {
    const { settings } = read("per_device_train_batch_size: 2\ngradient_accumulation_steps: 3", {}, "sft");
    expect(settings.promptsPerStep).toBe(6);
  });

  it("warms up over a share of the steps, rounded up", () => {
    const settings = { ...read("warmup_steps: 0.1\nlearning_rate: 3").settings, maxSteps: 25 };
    expect([1, 2, 3, 4].map((step) => settings.learningRate * scheduleAt(step, settings))).toEqual([0, 1, 2, 3]);
  });

  it("finds each default that differs in the manual", () => {
    const manual = readFileSync("docs/trl.md", "utf8");
    for (const [key, value] of Object.entries(TRL_DEFAULTS)) {
      const cell = manual.match(new RegExp(`^\\| \`${snakeCase(key)}\` \\| \`(.*?)\``, "m"))?.[1];
      expect(typeof value === "number" ? Number(cell) : cell, key).toBe(
        typeof value === "number" ? value : String(value),
      );
    }
  });
});

it("reads TRL's steps_per_generation in micro-batches, and our own in steps", () => {
  const stepsOf = (text) => read(text).settings.stepsPerGeneration;
  const accumulated = (steps) => `gradient_accumulation_steps: 4\nsteps_per_generation: ${steps}\n`;
  expect([accumulated(4), accumulated(8), "steps_per_generation: 8\n"].map(stepsOf)).toEqual([1, 2, 8]);
});
