# Qwen3 with its own thinking, on one GPU. It has not been run; docs/gpu.md says how to check a machine first.
# grpo-ma train recipes/gpu/qwen3-4b.yaml --data train.jsonl
model: Qwen/Qwen3-4B
task: math
out: runs/qwen3-4b
device: cuda
response_form: reasoning
# A thought that reaches its limit is closed, so that its answers can still earn a reward.
tags: guided
max_thought_tokens: 2048
max_answer_tokens: 512
thoughts: 4
answers: 4

# Decoding waits on memory and not on arithmetic, so more prompts at once cost little more time.
prompts_per_step: 8

validation_split: 0.05
eval_rows: 200
eval_steps: 50
save_steps: 50
save_total_limit: 2
