# Each arm of trajectory.yaml at three learning rates, on one other seed, scored on training-side scenes.
model: runs/small/trajectory-warm-up
task: trajectory
scenes: 2300
scene_size: 112
max_thought_tokens: 12
max_answer_tokens: 40
use_peft: false
beta: 0
lr_scheduler_type: linear
warmup_steps: 10
prompts_per_step: 8
max_steps: 250
save_total_limit: 1
out: runs/studies/trajectory-tuning
seeds: [99]
validation_split: 300

arms:
  T4A1 low: { algorithm: grpo, thoughts: 4, learning_rate: 3.0e-5 }
  T4A1 mid: { algorithm: grpo, thoughts: 4, learning_rate: 1.0e-4 }
  T4A1 high: { algorithm: grpo, thoughts: 4, learning_rate: 3.0e-4 }
  T4A2 low: { thoughts: 4, answers: 2, learning_rate: 3.0e-5 }
  T4A2 mid: { thoughts: 4, answers: 2, learning_rate: 1.0e-4 }
  T4A2 high: { thoughts: 4, answers: 2, learning_rate: 3.0e-4 }
  T4A3 low: { thoughts: 4, answers: 3, learning_rate: 3.0e-5 }
  T4A3 mid: { thoughts: 4, answers: 3, learning_rate: 1.0e-4 }
  T4A3 high: { thoughts: 4, answers: 3, learning_rate: 3.0e-4 }
  T4A4 low: { thoughts: 4, answers: 4, learning_rate: 3.0e-5 }
  T4A4 mid: { thoughts: 4, answers: 4, learning_rate: 1.0e-4 }
  T4A4 high: { thoughts: 4, answers: 4, learning_rate: 3.0e-4 }
  T4A8 low: { thoughts: 4, answers: 8, learning_rate: 3.0e-5 }
  T4A8 mid: { thoughts: 4, answers: 8, learning_rate: 1.0e-4 }
  T4A8 high: { thoughts: 4, answers: 8, learning_rate: 3.0e-4 }
  T16A1 low: { algorithm: grpo, thoughts: 16, learning_rate: 3.0e-5 }
  T16A1 mid: { algorithm: grpo, thoughts: 16, learning_rate: 1.0e-4 }
  T16A1 high: { algorithm: grpo, thoughts: 16, learning_rate: 3.0e-4 }
