# Each arm of products.yaml at three learning rates, on one other seed, scored on training-side problems.
model: runs/studies/products-warm-up/checkpoint-1200
task: examples/products.ts
tags: guided
max_thought_tokens: 24
max_answer_tokens: 5
use_peft: false
prompts_per_step: 8
max_steps: 100
out: runs/studies/products-tuning
seeds: [99]
validation_split: 500

arms:
  T4A1 low: { algorithm: grpo, thoughts: 4, learning_rate: 1.0e-5 }
  T4A1 mid: { algorithm: grpo, thoughts: 4, learning_rate: 3.0e-5 }
  T4A1 high: { algorithm: grpo, thoughts: 4, learning_rate: 1.0e-4 }
  T16A1 low: { algorithm: grpo, thoughts: 16, learning_rate: 1.0e-5 }
  T16A1 mid: { algorithm: grpo, thoughts: 16, learning_rate: 3.0e-5 }
  T16A1 high: { algorithm: grpo, thoughts: 16, learning_rate: 1.0e-4 }
  MA-M1 low: { thoughts: 4, answers: 1, learning_rate: 1.0e-5 }
  MA-M1 mid: { thoughts: 4, answers: 1, learning_rate: 3.0e-5 }
  MA-M1 high: { thoughts: 4, answers: 1, learning_rate: 1.0e-4 }
  T4A4 low: { thoughts: 4, answers: 4, learning_rate: 1.0e-5 }
  T4A4 mid: { thoughts: 4, answers: 4, learning_rate: 3.0e-5 }
  T4A4 high: { thoughts: 4, answers: 4, learning_rate: 1.0e-4 }
  auto low: { thoughts: 4, answers: auto, learning_rate: 1.0e-5 }
  auto mid: { thoughts: 4, answers: auto, learning_rate: 3.0e-5 }
  auto high: { thoughts: 4, answers: auto, learning_rate: 1.0e-4 }
  NoThink low: { think: false, thoughts: 16, learning_rate: 1.0e-5 }
  NoThink mid: { think: false, thoughts: 16, learning_rate: 3.0e-5 }
  NoThink high: { think: false, thoughts: 16, learning_rate: 1.0e-4 }
