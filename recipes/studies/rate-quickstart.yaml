# Does a run that names no rate do as well as the best of four? The settings are those of recipes/quickstart.yaml.
# The fixed rates fall linearly to 0, as in the recipes that they were tuned for.
model: HuggingFaceTB/SmolLM2-135M-Instruct
task: arithmetic
thoughts: auto
answers: auto
tags: guided
temperature: 0.8
max_thought_tokens: 40
max_answer_tokens: 8
max_steps: 40
eval_steps: 20
save_total_limit: 1
out: runs/studies/rate-quickstart
seeds: [1, 2, 3]

arms:
  no-rate: {}
  rate-3e-5: { learning_rate: 3.0e-5, lr_scheduler_type: linear }
  rate-1e-4: { learning_rate: 1.0e-4, lr_scheduler_type: linear }
  rate-3e-4: { learning_rate: 3.0e-4, lr_scheduler_type: linear }
  rate-1e-3: { learning_rate: 1.0e-3, lr_scheduler_type: linear }
  T16A1: { algorithm: grpo, thoughts: 16, answers: 1, learning_rate: 3.0e-4, lr_scheduler_type: linear }
  no-rate-longer: { max_steps: 80 }
