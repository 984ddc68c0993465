# Each arm of manipulation.yaml at three learning rates, on one other seed, scored on training-side scenes.
model: runs/small/manipulation-warm-up
task: manipulation
scenes: 1100
scene_size: 112
max_thought_tokens: 12
max_answer_tokens: 12
use_peft: false
beta: 0
lr_scheduler_type: linear
warmup_steps: 10
prompts_per_step: 8
max_steps: 100
save_total_limit: 1
out: runs/studies/manipulation-tuning
seeds: [99]
validation_split: 300

arms:
  T4A1 low: { algorithm: grpo, thoughts: 4, learning_rate: 3.0e-5 }
  T4A1 mid: { algorithm: grpo, thoughts: 4, learning_rate: 1.0e-4 }
  T4A1 high: { algorithm: grpo, thoughts: 4, learning_rate: 3.0e-4 }
  T4A4 low: { thoughts: 4, answers: 4, learning_rate: 3.0e-5 }
  T4A4 mid: { thoughts: 4, answers: 4, learning_rate: 1.0e-4 }
  T4A4 high: { thoughts: 4, answers: 4, learning_rate: 3.0e-4 }
  NoThink low: { model: runs/studies/manipulation-no-think-warm-up, think: false, thoughts: 16, learning_rate: 3.0e-5 }
  NoThink mid: { model: runs/studies/manipulation-no-think-warm-up, think: false, thoughts: 16, learning_rate: 1.0e-4 }
  NoThink high: { model: runs/studies/manipulation-no-think-warm-up, think: false, thoughts: 16, learning_rate: 3.0e-4 }
  SFT low: { command: sft, num_train_epochs: 5, learning_rate: 3.0e-5 }
  SFT mid: { command: sft, num_train_epochs: 5, learning_rate: 1.0e-4 }
  SFT high: { command: sft, num_train_epochs: 5, learning_rate: 3.0e-4 }
  CoT-SFT low: { command: sft, from_run: T4A4 mid, num_train_epochs: 5, prompts_per_step: 32, learning_rate: 3.0e-5 }
  CoT-SFT mid: { command: sft, from_run: T4A4 mid, num_train_epochs: 5, prompts_per_step: 32, learning_rate: 1.0e-4 }
  CoT-SFT high: { command: sft, from_run: T4A4 mid, num_train_epochs: 5, prompts_per_step: 32, learning_rate: 3.0e-4 }
