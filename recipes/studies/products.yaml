# Run products-warm-up.yaml with sft first. The same rate did best for every arm in products-tuning.yaml.
model: runs/studies/products-warm-up/checkpoint-1200
task: examples/products.ts
tags: guided
max_thought_tokens: 24
max_answer_tokens: 5
use_peft: false
prompts_per_step: 8
max_steps: 100
learning_rate: 3.0e-5
eval_steps: 20
save_total_limit: 1
out: runs/studies/products
seeds: [0, 1, 2, 3, 4, 5, 6, 7]

arms:
  T4A1: { algorithm: grpo, thoughts: 4 }
  T16A1: { algorithm: grpo, thoughts: 16 }
  MA-M1: { thoughts: 4, answers: 1 }
  T4A4: { thoughts: 4, answers: 4 }
  auto: { thoughts: 4, answers: auto }
  NoThink: { think: false, thoughts: 16 }
