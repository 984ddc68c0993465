# As rate-calculator.yaml at its best rate, with three more seeds.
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
out: runs/studies/rate-calculator-new-seeds
seeds: [3, 4, 5]

arms:
  no-rate: {}
  rate-3e-5: { learning_rate: 3.0e-5, lr_scheduler_type: linear }
