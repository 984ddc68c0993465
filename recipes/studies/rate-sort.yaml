# As rate-quickstart.yaml, on another task and a larger model.
model: HuggingFaceTB/SmolLM2-360M-Instruct
task: examples/sort.ts
dtype: bfloat16
max_answer_tokens: 20
max_steps: 24
eval_steps: 12
save_total_limit: 1
out: runs/studies/rate-sort
seeds: [1, 2, 3]

arms:
  no-rate: {}
  rate-3e-5: { learning_rate: 3.0e-5, lr_scheduler_type: linear }
  rate-1e-4: { learning_rate: 1.0e-4, lr_scheduler_type: linear }
  rate-3e-4: { learning_rate: 3.0e-4, lr_scheduler_type: linear }
  rate-1e-3: { learning_rate: 1.0e-3, lr_scheduler_type: linear }
  T16A1: { num_generations: 16, learning_rate: 3.0e-4, lr_scheduler_type: linear }
  no-rate-longer: { max_steps: 48 }
