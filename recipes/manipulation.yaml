# The paper's sparse-reward experiment, T4A4, on generated objects.
# grpo-ma train recipes/manipulation.yaml
# grpo-ma train recipes/manipulation.yaml --urdfs partnet-mobility
model: Qwen/Qwen2.5-VL-3B-Instruct
task: manipulation
out: runs/manipulation
lora_r: 64
lora_dropout: 0.05
learning_rate: 1e-5
beta: 0.04
prompts_per_step: 1
thoughts: 4
answers: 4
max_pixels: 1003520
