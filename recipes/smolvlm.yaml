# The pretrained SmolVLM reads numbers from generated signs, with no warm-up: docs/vision.md has the result.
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
