# Trains Granite 350M inside the AI SDK agent of examples/agent/agent.ts. docs/own-agent.md explains it.
model: ibm-granite/granite-4.0-350m
task: examples/agent/task.ts
out: runs/agent

thoughts: 8
max_turns: 2
max_prompt_tokens: 320
max_answer_tokens: 48
max_result_tokens: 128

prompts_per_step: 4
max_steps: 12
beta: 0
learning_rate: 3e-5
lr_scheduler_type: linear
lora_r: 16
