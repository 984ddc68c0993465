# As rate-quickstart.yaml, with the settings of recipes/bfcl.yaml. To fit a CPU, a run is shorter, computes in bf16, and is
# scored on half of the held-out rows. Set BFCL_DATA as examples/bfcl.ts explains.
model: ibm-granite/granite-4.0-350m
task: examples/bfcl.ts
dtype: bfloat16
max_answer_tokens: 256
max_steps: 12
eval_rows: 200
save_total_limit: 1
out: runs/studies/rate-bfcl
seeds: [1, 2, 3]

arms:
  no-rate: {}
  rate-3e-6: { learning_rate: 3.0e-6, lr_scheduler_type: linear }
  rate-1e-5: { learning_rate: 1.0e-5, lr_scheduler_type: linear }
  rate-3e-5: { learning_rate: 3.0e-5, lr_scheduler_type: linear }
  rate-1e-4: { learning_rate: 1.0e-4, lr_scheduler_type: linear }
  T16A1: { num_generations: 16, learning_rate: 3.0e-5, lr_scheduler_type: linear }
  no-rate-longer: { max_steps: 24, eval_steps: 6 }
