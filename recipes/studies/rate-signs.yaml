# As rate-quickstart.yaml, with the settings of recipes/smolvlm.yaml, in bf16 and on 100 of the held-out scenes.
model: HuggingFaceTB/SmolVLM-256M-Instruct
task: ocr-vqa
dtype: bfloat16
max_pixels: 262144
scenes: 320
tags: guided
max_thought_tokens: 12
max_answer_tokens: 12
max_steps: 160
eval_steps: 20
eval_rows: 100
save_total_limit: 1
out: runs/studies/rate-signs
seeds: [1]

arms:
  no-rate: {}
  rate-3e-5: { learning_rate: 3.0e-5, lr_scheduler_type: linear }
  rate-1e-4: { learning_rate: 1.0e-4, lr_scheduler_type: linear }
  rate-3e-4: { learning_rate: 3.0e-4, lr_scheduler_type: linear }
  rate-1e-3: { learning_rate: 1.0e-3, lr_scheduler_type: linear }
  T16A1: { algorithm: grpo, thoughts: 16, learning_rate: 3.0e-4, lr_scheduler_type: linear }
