# The paper's model and method, T4A4, on one GPU. It has not been run; docs/gpu.md says how to check a machine first.
# grpo-ma train recipes/gpu/qwen2.5-vl-3b.yaml --data train.jsonl
# With no --data it trains on generated scenes. Pass --task for another of the vision tasks.
model: Qwen/Qwen2.5-VL-3B-Instruct
task: detection
out: runs/qwen2.5-vl-3b
device: cuda
max_pixels: 1003520
lora_r: 64
lora_dropout: 0.05
learning_rate: 1e-5
beta: 0.04
thoughts: 4
answers: 4

# The paper has one prompt on each of four GPUs. Here one GPU takes all four, in as many passes as its memory needs.
prompts_per_step: 4

validation_split: 0.05
eval_rows: 200
eval_steps: 50
save_steps: 50
save_total_limit: 2
