# Teaches Granite 350M to solve word problems with a calculator. docs/agents.md has the results.
model: ibm-granite/granite-4.0-350m
task: examples/calculator.ts
out: runs/calculator

# Four first turns, and two continuations of each after its result.
thoughts: 4
answers: 2
branch_after: [result]
max_turns: 2
max_answer_tokens: 48
max_result_tokens: 64

max_steps: 12
