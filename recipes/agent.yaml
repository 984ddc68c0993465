# Trains Granite 350M inside the AI SDK agent of examples/agent/agent.ts. docs/agents.md explains it.
model: ibm-granite/granite-4.0-350m
task: examples/agent/task.ts
out: runs/agent

max_turns: 2
max_prompt_tokens: 320
max_answer_tokens: 48
max_result_tokens: 128

max_steps: 12
