/** What becomes of the keys of TRL's recipes that are no settings here. They are spelled as TRL spells them. */

/** Keys with the meaning of one of our settings. */
export const RENAMED = new Map(
  Object.entries({
    model_name_or_path: "model",
    model_revision: "revision",
    output_dir: "out",
    dataset_name: "data",
    vllm_importance_sampling_cap: "vllmImportanceSamplingClipMax",
  }),
);

/** Keys from which settings are worked out. */
export const TRANSLATED = `max_completion_length max_prompt_length per_device_train_batch_size
  gradient_accumulation_steps generation_batch_size num_processes warmup_ratio bf16 torch_dtype use_cpu no_cuda
  dataset_config dataset_config_name dataset_train_split dataset_test_split dataset_prompt_column eval_strategy
  evaluation_strategy resume_from_checkpoint vllm_mode vllm_server_host vllm_server_port
  max_tool_calling_iterations bnb_4bit_quant_type`.split(/\s+/);

/** Keys that do not change what is learned, by the reason that they are not needed. */
export const HARMLESS: [reason: string, keys: RegExp][] = [
  ["nothing is uploaded", /^(push_to_hub\w*|hub_\w+|overwrite_hub_revision|log_completions_hub_repo)$/],
  [
    "every step and its responses are logged",
    /^(logging_\w+|log_\w+|run_name|project|wandb_\w+|trackio_\w+|num_completions_to_print|disable_tqdm|debug|skip_memory_metrics|include_(num_input_tokens_seen|for_metrics|tokens_per_second))$/,
  ],
  [
    "checkpoints follow save_steps, the best is marked, and no run is overwritten",
    /^(save_(strategy|only_model|on_each_node|safetensors)|overwrite_output_dir|load_best_model_at_end|enable_jit_checkpoint|ignore_data_skip|restore_callback_states_from_checkpoint)$/,
  ],
  [
    "held-out rows are scored greedily, at the start, at the end and every eval_steps",
    /^(do_(train|eval|predict)|eval_(on_start|delay|do_concat_batches|use_gather_object|accumulation_steps|packing)|per_device_eval_batch_size|num_generations_eval|batch_eval_metrics|prediction_loss_only|[bf]\w+16_full_eval)$/,
  ],
  [
    "memory is planned from memory_gb",
    /^((gradient|activation)_checkpointing(_kwargs)?|activation_offloading|auto_find_batch_size|torch_empty_cache_steps|use_cache|cache_implementation|pad_to_multiple_of|padding_free|packing(_strategy)?)$/,
  ],
  [
    "sampling and arithmetic are the trainer's own",
    /^(vllm_(?!(structured_outputs|guided_decoding)_regex|mode$|server_(host|port)$)\w+|(use_)?transformers_\w+|attn_implementation|use_liger\w*|liger_kernel_config|torch_compile\w*|tf32|fp16|cast_lm_head_to_fp32|trust_remote_code|full_determinism|disable_dropout|lora_task_type)$/,
  ],
  [
    "4-bit weights keep their scales in fp32, and compute in dtype",
    /^(bnb_4bit_(compute_dtype|quant_storage|use_double_quant)|use_bnb_nested_quant)$/,
  ],
  [
    "each rank holds the whole model",
    /^(ddp_\w+|fsdp(_config)?|deepspeed|ds3_gather_for_generation|accelerator_config|parallelism_config|local_rank|average_tokens_across_devices|ignore_bias_buffers)$/,
  ],
  [
    "rows keep all their columns, and are shuffled by the seed",
    /^(dataloader_\w+|dataset_(num_proc|streaming)|remove_unused_columns|shuffle_dataset|data_seed|label_names|length_column_name)$/,
  ],
  [
    "they only tune features that are missing here",
    /^(ref_model_\w+|sapo_\w+|vespo_\w+|entropy_(coef_\w+|target)|router_aux_loss_coef|truncation_mode)$/,
  ],
];

/** Features that are missing here: the values that leave each off, as JSON, and what to do about any other. */
export const MISSING: [keys: string, off: RegExp, advice: string][] = [
  ["use_dora use_rslora lora_modules_to_save lora_target_parameters", /^(false|\[\])$/, "Only plain LoRA is trained."],
  ["optim", /adamw/, "The optimizer is AdamW."],
  ["optim_args optim_target_modules", /^(""|\[\])$/, "The optimizer is AdamW."],
  ["lr_scheduler_kwargs", /^\{\}$/, "The schedules are constant, linear and cosine, down to 0."],
  ["min_p", /^0$/, "Sampling has temperature, top_k and top_p."],
  ["repetition_penalty", /^1$/, "Sampling has temperature, top_k and top_p."],
  [
    "generation_kwargs vllm_structured_outputs_regex vllm_guided_decoding_regex",
    /^\{\}$/,
    "Sampling has temperature, top_k and top_p.",
  ],
  ["sync_ref_model", /^false$/, "The reference stays the starting model."],
  ["top_entropy_quantile", /^1$/, "The loss has no such term."],
  [
    "delta entropy_coef use_adaptive_entropy off_policy_mask_threshold label_smoothing_factor neftune_noise_alpha",
    /^(0|false)$/,
    "The loss has no such term.",
  ],
  ["multi_objective_aggregation", /^"sum_then_normalize"$/, "Rewards are summed, and then normalised."],
  ["train_sampling_strategy", /^"random"$/, "Rows are shuffled."],
  ["reward_model_name_or_path", /^""$/, "Name the model in reward_funcs."],
  ["chat_template chat_template_path eos_token pad_token", /^""$/, "Change it in a copy of the model's folder."],
  ["model_init_kwargs", /^\{\}$/, "Set dtype and revision by themselves."],
  ["datasets dataset_mixture dataset_configs", /^\[\]$/, "List the sources in data, as ORG/NAME:SUBSET:SPLIT."],
  ["dataset_text_field dataset_kwargs", /^\{\}$/, "sft reads a prompt and a completion, which columns can map."],
  ["max_length max_seq_length", /^$/, "Nothing is cut here. Set max_prompt_tokens."],
  ["completion_only_loss assistant_only_loss", /^true$/, "sft learns from the completion only."],
];

/** TRL's defaults where they are not ours, by our setting. Its `epsilon_high` defaults to `epsilon`. */
export const TRL_DEFAULTS = {
  numGenerations: 8,
  epsilonHigh: 0.2,
  lossType: "dapo",
  useBiasCorrectionKl: true,
  learningRate: 1e-6,
  lrSchedulerType: "linear",
  numTrainEpochs: 3,
  seed: 42,
  dtype: "float32",
  usePeft: false,
  loraDropout: 0.05,
};

export const isTrlKey = (key: string): boolean =>
  TRANSLATED.includes(key) ||
  HARMLESS.some(([, keys]) => keys.test(key)) ||
  MISSING.some(([keys]) => keys.split(" ").includes(key));
