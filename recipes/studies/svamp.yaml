# Run svamp-warm-up.yaml with sft first. All arms have one rate: of 3e-5, 1e-4 and 3e-4, the lowest was the best for each of
# them on tuning.jsonl, with seed 99.
model: runs/studies/svamp-warm-up/checkpoint-40
task: examples/svamp.ts
data: runs/studies/svamp-data/train.jsonl
eval_data: runs/studies/svamp-data/test.jsonl
tags: guided
temperature: 0.8
max_thought_tokens: 12
max_answer_tokens: 40
prompts_per_step: 4
learning_rate: 3.0e-5
beta: 0
max_steps: 40
eval_steps: 20
save_total_limit: 1
out: runs/studies/svamp
seeds: [1, 2, 3, 4, 5, 6]

arms:
  T4A1: { algorithm: grpo, thoughts: 4 }
  T16A1: { algorithm: grpo, thoughts: 16 }
  T4A4: { thoughts: 4, answers: 4 }
  auto: { thoughts: auto, answers: auto }
