# Each arm of quickstart.yaml at three learning rates, on one other seed, scored on training-side problems.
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
save_total_limit: 1
out: runs/studies/quickstart-tuning
seeds: [99]
validation_split: 300

arms:
  T4A1 low: { algorithm: grpo, thoughts: 4, learning_rate: 3.0e-5 }
  T4A1 mid: { algorithm: grpo, thoughts: 4, learning_rate: 1.0e-4 }
  T4A1 high: { algorithm: grpo, thoughts: 4, learning_rate: 3.0e-4 }
  T16A1 low: { algorithm: grpo, thoughts: 16, learning_rate: 3.0e-5 }
  T16A1 mid: { algorithm: grpo, thoughts: 16, learning_rate: 1.0e-4 }
  T16A1 high: { algorithm: grpo, thoughts: 16, learning_rate: 3.0e-4 }
  T4A4 low: { thoughts: 4, answers: 4, learning_rate: 3.0e-5 }
  T4A4 mid: { thoughts: 4, answers: 4, learning_rate: 1.0e-4 }
  T4A4 high: { thoughts: 4, answers: 4, learning_rate: 3.0e-4 }
