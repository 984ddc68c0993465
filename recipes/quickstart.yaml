# What `npm start` runs: about three minutes on 2 cores. docs/quickstart.md has the results.
model: HuggingFaceTB/SmolLM2-135M-Instruct
task: arithmetic
out: runs/quickstart

thoughts: auto
answers: auto
tags: guided
temperature: 0.8
max_thought_tokens: 40
max_answer_tokens: 8

prompts_per_step: 4
max_steps: 40
learning_rate: 3e-4
beta: 0
lr_scheduler_type: linear
lora_r: 16
eval_steps: 20
