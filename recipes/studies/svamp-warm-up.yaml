# First: npx jiti scripts/split-svamp.ts SVAMP.json runs/studies/svamp-data
# From examples in the prompt alone, about 1% of this model's samples are right. Half an epoch teaches it the form.
model: HuggingFaceTB/SmolLM2-135M-Instruct
task: examples/svamp.ts
data: runs/studies/svamp-data/train.jsonl
out: runs/studies/svamp-warm-up
seed: 100
tags: guided
max_thought_tokens: 12
max_answer_tokens: 40
lora_r: 16
learning_rate: 1.0e-3
lr_scheduler_type: linear
prompts_per_step: 8
max_steps: 40
