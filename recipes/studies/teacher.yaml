# A SmolLM2-360M that has learnt the quickstart teaches the 135M model. docs/results.md has the commands that come first.
# The steps are chosen so that each arm trains for about a minute.
model: HuggingFaceTB/SmolLM2-135M-Instruct
task: arithmetic
tags: guided
max_thought_tokens: 40
max_answer_tokens: 8
save_total_limit: 1
out: runs/studies/teacher
seeds: [1, 2, 3]

arms:
  GRPO: { thoughts: auto, answers: auto, temperature: 0.8, max_steps: 20, eval_steps: 10 }
  teacher:
    {
      thoughts: auto,
      answers: auto,
      temperature: 0.8,
      max_steps: 10,
      eval_steps: 5,
      teacher: runs/studies/teacher-360m,
    }
  sft: { command: sft, predictions: runs/studies/teacher-360m.jsonl, max_steps: 60, eval_steps: 30 }
