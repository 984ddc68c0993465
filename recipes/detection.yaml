# The paper's settings for detection; those not here are the defaults. With no --data, it trains on generated scenes.
# grpo-ma train recipes/detection.yaml --data train.jsonl
model: Qwen/Qwen2.5-VL-3B-Instruct
task: detection
out: runs/detection
max_pixels: 1003520
lora_r: 64
lora_dropout: 0.05
learning_rate: 1e-5
beta: 0.04
prompts_per_step: 1
thoughts: 4
answers: 4

# The paper keeps the best checkpoint by validation. The share and the interval are our choice.
validation_split: 0.05
eval_steps: 100
save_steps: 100
save_total_limit: 2
metric_for_best_model: iou@0.5
