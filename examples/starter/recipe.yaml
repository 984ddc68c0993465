# Every key is also a flag, and flags win. Paths start from the working folder.
model: HuggingFaceTB/SmolLM2-135M-Instruct
task: task.ts
data: people.csv
validation_split: 20 # rows held out, to measure the gain on
out: runs/people

thoughts: 8 # responses to each prompt, as this task has no thought
max_answer_tokens: 40
prompts_per_step: 4
max_steps: 6
learning_rate: 2e-4
lora_r: 16
eval_steps: 3
