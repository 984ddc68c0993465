# The settings of recipes/quickstart.yaml.
# Each of the first three arms has the rate that did best for it in quickstart-tuning.yaml.
model: HuggingFaceTB/SmolLM2-135M-Instruct
task: arithmetic
tags: guided
temperature: 0.8
max_thought_tokens: 40
max_answer_tokens: 8
prompts_per_step: 4
max_steps: 40
lr_scheduler_type: linear
lora_r: 16
eval_steps: 10
save_total_limit: 1
out: runs/studies/quickstart
seeds: [1, 2, 3]

arms:
  T4A1: { algorithm: grpo, thoughts: 4, learning_rate: 3.0e-4 }
  T16A1: { algorithm: grpo, thoughts: 16, learning_rate: 3.0e-4 }
  T4A4: { thoughts: 4, answers: 4, learning_rate: 1.0e-4 }
  # A control at the other arms' rate, to tell the rate from the method. No claim is judged by it.
  T4A4 same rate: { thoughts: 4, answers: 4, learning_rate: 3.0e-4 }
