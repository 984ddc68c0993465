# As rate-quickstart.yaml at its best rate, with three more seeds.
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
out: runs/studies/rate-quickstart-new-seeds
seeds: [4, 5, 6]

arms:
  no-rate: {}
  rate-3e-4: { learning_rate: 3.0e-4, lr_scheduler_type: linear }
  no-rate-linear: { lr_scheduler_type: linear }
