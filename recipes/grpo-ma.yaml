# The paper's method, T4A4. Its other settings are the defaults.
# grpo-ma train recipes/grpo-ma.yaml --data train.jsonl --eval-data dev.jsonl
model: Qwen/Qwen2.5-3B-Instruct
task: math
out: runs/grpo-ma
lora_dropout: 0.05
thoughts: 4
answers: 4
