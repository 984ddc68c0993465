# SFT on the labels alone.
# grpo-ma sft recipes/sft.yaml --data train.jsonl --eval-data dev.jsonl
model: Qwen/Qwen2.5-3B-Instruct
task: math
out: runs/sft
lora_r: 64
lora_dropout: 0.05
learning_rate: 1e-5
prompts_per_step: 1
think: false
num_train_epochs: 5
