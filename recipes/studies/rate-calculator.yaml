# As rate-quickstart.yaml, with the settings of recipes/calculator.yaml.
model: ibm-granite/granite-4.0-350m
task: examples/calculator.ts
thoughts: 4
answers: 2
branch_after: [result]
max_turns: 2
max_answer_tokens: 48
max_result_tokens: 64
max_steps: 12
save_total_limit: 1
out: runs/studies/rate-calculator
seeds: [0, 1, 2]

arms:
  no-rate: {}
  rate-1e-5: { learning_rate: 1.0e-5, lr_scheduler_type: linear }
  rate-3e-5: { learning_rate: 3.0e-5, lr_scheduler_type: linear }
  rate-1e-4: { learning_rate: 1.0e-4, lr_scheduler_type: linear }
  rate-3e-4: { learning_rate: 3.0e-4, lr_scheduler_type: linear }
  T16A1: { thoughts: 16, answers: null, branch_after: null, learning_rate: 3.0e-5, lr_scheduler_type: linear }
  no-rate-longer: { max_steps: 24, eval_steps: 6 }
