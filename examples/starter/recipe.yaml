# Every key is also a flag, and flags win. Paths start from the working folder.
model: HuggingFaceTB/SmolLM2-135M-Instruct
task: task.ts
data: people.csv
validation_split: 20 # rows held out, to measure the gain on
out: runs/people

max_answer_tokens: 40
max_steps: 12
eval_steps: 3
