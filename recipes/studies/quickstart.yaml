# The settings of recipes/quickstart.yaml. All arms have one rate, the best of 3e-5, 1e-4 and 3e-4 for T4A1 and T16A1, on
# training-side problems with seed 99 and beta 0.04.
model: HuggingFaceTB/SmolLM2-135M-Instruct
task: arithmetic
tags: guided
temperature: 0.8
max_thought_tokens: 40
max_answer_tokens: 8
prompts_per_step: 4
max_steps: 40
learning_rate: 3.0e-4
beta: 0
lr_scheduler_type: linear
lora_r: 16
eval_steps: 10
save_total_limit: 1
out: runs/studies/quickstart
seeds: [1, 2, 3]

arms:
  T4A1: { algorithm: grpo, thoughts: 4 }
  T16A1: { algorithm: grpo, thoughts: 16 }
  T4A4: { thoughts: 4, answers: 4 }
  auto: { thoughts: auto, answers: auto }
