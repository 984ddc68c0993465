# From the random weights of: npx jiti scripts/small-model.ts runs/studies/random examples/products.ts
model: runs/studies/random
task: examples/products.ts
out: runs/studies/products-warm-up
seed: 100
tags: guided
max_thought_tokens: 24
max_answer_tokens: 5
use_peft: false
learning_rate: 1.0e-3
warmup_steps: 50
adam_beta2: 0.98
prompts_per_step: 32
# The first evaluation above 40%, which leaves room to learn. Accuracy jumps, at a step that depends on the CPU's
# rounding: on another CPU, take the first checkpoint above 40% there.
max_steps: 1200
validation_split: 300
eval_steps: 100
save_steps: 100
