# What `npm start` runs: about three minutes on 2 cores. docs/guide.md has the results.
model: HuggingFaceTB/SmolLM2-135M-Instruct
task: arithmetic
out: runs/quickstart

thoughts: auto
answers: auto
tags: guided
temperature: 0.8
max_thought_tokens: 40
max_answer_tokens: 8

max_steps: 40
eval_steps: 20
