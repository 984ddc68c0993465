# recipes/small/manipulation-warm-up.yaml, on the same points without their thoughts:
#   npx jiti scripts/random-pulls.ts 2400 112 --no-think > runs/studies/random-pulls.jsonl
model: runs/small/detection-warm-up
task: manipulation
think: false
data: runs/studies/random-pulls.jsonl
out: runs/studies/manipulation-no-think-warm-up
max_thought_tokens: 12
max_answer_tokens: 12
use_peft: false
learning_rate: 5.0e-4
warmup_steps: 10
adam_beta2: 0.98
prompts_per_step: 16
max_steps: 150
