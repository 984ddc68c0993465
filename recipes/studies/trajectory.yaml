# docs/vision.md makes the model.
# Each arm has the rate that did best for it in trajectory-tuning.yaml.
model: runs/small/trajectory-warm-up
task: trajectory
scenes: 2000
scene_size: 112
max_thought_tokens: 12
max_answer_tokens: 40
use_peft: false
beta: 0
lr_scheduler_type: linear
warmup_steps: 10
prompts_per_step: 8
max_steps: 250
eval_steps: 50
save_total_limit: 1
out: runs/studies/trajectory
seeds: [1, 2, 3]

arms:
  T4A1: { algorithm: grpo, thoughts: 4, learning_rate: 3.0e-5 }
  T4A2: { thoughts: 4, answers: 2, learning_rate: 3.0e-5 }
  T4A3: { thoughts: 4, answers: 3, learning_rate: 1.0e-4 }
  T4A4: { thoughts: 4, answers: 4, learning_rate: 1.0e-4 }
  T4A8: { thoughts: 4, answers: 8, learning_rate: 1.0e-4 }
  T16A1: { algorithm: grpo, thoughts: 16, learning_rate: 1.0e-4 }
