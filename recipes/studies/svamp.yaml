# First: npx jiti scripts/split-svamp.ts SVAMP.json runs/studies/svamp-data
model: HuggingFaceTB/SmolLM2-135M-Instruct
task: examples/svamp.ts
data: runs/studies/svamp-data/train.jsonl
eval_data: runs/studies/svamp-data/test.jsonl
tags: guided
temperature: 0.8
max_thought_tokens: 16
max_answer_tokens: 32
prompts_per_step: 4
lora_r: 16
learning_rate: 1.0e-4
max_steps: 40
save_total_limit: 1
out: runs/studies/svamp
seeds: [1, 2, 3]

arms:
  T4A1: { algorithm: grpo, thoughts: 4 }
