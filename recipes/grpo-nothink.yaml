# GRPO on answers with no thought before them.
# grpo-ma train recipes/grpo-nothink.yaml --data train.jsonl --eval-data dev.jsonl
model: Qwen/Qwen2.5-3B-Instruct
task: math
out: runs/grpo-nothink
lora_dropout: 0.05
algorithm: grpo
thoughts: 4
think: false
