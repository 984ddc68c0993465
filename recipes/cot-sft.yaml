# SFT on the successful responses of a GRPO-MA run, which had the same data.
# grpo-ma sft recipes/cot-sft.yaml --data train.jsonl --eval-data dev.jsonl
model: Qwen/Qwen2.5-3B-Instruct
task: math
out: runs/cot-sft
lora_r: 64
lora_dropout: 0.05
learning_rate: 1e-5
prompts_per_step: 1
from_run: runs/grpo-ma
num_train_epochs: 5
