# docs/vision.md makes one model, and manipulation-no-think-warm-up.yaml the other.
# Each arm has the rate that did best for it in manipulation-tuning.yaml.
model: runs/small/manipulation-warm-up
task: manipulation
scenes: 800
scene_size: 112
max_thought_tokens: 12
max_answer_tokens: 12
use_peft: false
beta: 0
lr_scheduler_type: linear
warmup_steps: 10
prompts_per_step: 8
max_steps: 100
eval_steps: 20
save_total_limit: 1
out: runs/studies/manipulation
seeds: [1, 2, 3]

arms:
  T4A1: { algorithm: grpo, thoughts: 4, learning_rate: 3.0e-4 }
  T4A4: { thoughts: 4, answers: 4, learning_rate: 3.0e-4 }
  NoThink: { model: runs/studies/manipulation-no-think-warm-up, think: false, thoughts: 16, learning_rate: 1.0e-4 }
  SFT: { command: sft, num_train_epochs: 5, learning_rate: 3.0e-4 }
  CoT-SFT: { command: sft, from_run: T4A4, num_train_epochs: 5, prompts_per_step: 32, learning_rate: 3.0e-4 }
