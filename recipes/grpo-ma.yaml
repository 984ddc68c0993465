# The paper's method, T4A4, with the paper's settings.
# grpo-ma train recipes/grpo-ma.yaml --data train.jsonl --eval-data dev.jsonl
model: Qwen/Qwen2.5-3B-Instruct
task: math
out: runs/grpo-ma
lora_r: 64
lora_dropout: 0.05
learning_rate: 1e-5
beta: 0.04
prompts_per_step: 1
thoughts: 4
answers: 4
