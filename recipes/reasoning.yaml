# A reasoning model in its own form: a thought in <think>, then prose with \boxed{}. Add --task code for programs.
# grpo-ma train recipes/reasoning.yaml --data train.jsonl --eval-data dev.jsonl
model: Qwen/Qwen3-1.7B
task: math
out: runs/reasoning
response_form: reasoning
# A thought that reaches its limit is closed, so that its answers can still earn a reward.
tags: guided
max_thought_tokens: 3072
max_answer_tokens: 1024
thoughts: 4
answers: 4
