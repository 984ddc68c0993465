# docs/vision.md makes one model, and manipulation-no-think-warm-up.yaml the other.
# All arms have the rate of recipes/small/manipulation.yaml.
model: runs/small/manipulation-warm-up
task: manipulation
scenes: 4000
scene_size: 112
max_thought_tokens: 12
max_answer_tokens: 12
use_peft: false
beta: 0
learning_rate: 1.0e-4
lr_scheduler_type: linear
warmup_steps: 20
prompts_per_step: 16
max_steps: 250
eval_steps: 50
save_total_limit: 1
out: runs/studies/manipulation
seeds: [1, 2, 3]

arms:
  T4A1: { algorithm: grpo, thoughts: 4 }
  T4A4: { thoughts: 4, answers: 4 }
  NoThink: { model: runs/studies/manipulation-no-think-warm-up, think: false, thoughts: 16 }
