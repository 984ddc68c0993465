# Run products-warm-up.yaml with sft first. All arms have one rate, the best of 1e-5, 3e-5 and 1e-4 for T4A1, T16A1
# and T4A4 alike, on training-side problems with seed 99.
model: runs/studies/products-warm-up/checkpoint-1200
task: examples/products.ts
tags: guided
max_thought_tokens: 24
max_answer_tokens: 5
use_peft: false
prompts_per_step: 8
max_steps: 100
learning_rate: 3.0e-5
beta: 0.04
eval_steps: 20
save_total_limit: 1
out: runs/studies/products
seeds: [0, 1, 2, 3, 4, 5, 6, 7]

arms:
  T4A1: { algorithm: grpo, thoughts: 4 }
  T16A1: { algorithm: grpo, thoughts: 16 }
  T4A4: { thoughts: 4, answers: 4 }
  auto: { thoughts: auto, answers: auto }
  T4A8: { thoughts: 4, answers: 8 }
  # GRPO-MA's weights without branching, and branching with plain GRPO's weights.
  MA-M1: { thoughts: 4, answers: 1 }
  T4A4-tokens: { thoughts: 4, answers: 4, answer_weight: tokens }
