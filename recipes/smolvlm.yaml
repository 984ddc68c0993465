# The pretrained SmolVLM reads numbers from generated signs, with no warm-up: docs/vision.md has the result.
# The rate, the rank and beta are the quickstart's, and were not tuned here.
model: HuggingFaceTB/SmolVLM-256M-Instruct
task: ocr-vqa
out: runs/smolvlm
seed: 1
# One view of each image. The second epoch is quicker, since the frozen tower's features are kept.
max_pixels: 262144
scenes: 320
num_train_epochs: 2
tags: guided
max_thought_tokens: 12
max_answer_tokens: 12
prompts_per_step: 4
learning_rate: 3.0e-4
lr_scheduler_type: linear
lora_r: 16
beta: 0
