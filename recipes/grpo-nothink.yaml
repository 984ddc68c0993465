# GRPO on answers with no thought before them.
# grpo-ma train recipes/grpo-nothink.yaml --data train.jsonl --eval-data dev.jsonl
model: Qwen/Qwen2.5-3B-Instruct
task: math
out: runs/grpo-nothink
lora_r: 64
lora_dropout: 0.05
learning_rate: 1e-5
beta: 0.04
prompts_per_step: 1
algorithm: grpo
thoughts: 4
think: false
