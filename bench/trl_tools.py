"""Times TRL's GRPOTrainer on the calculator example's rows. Takes its job as JSON and prints its steps as JSON."""

import json
import re
import sys
import tempfile
from contextlib import redirect_stdout
from typing import Any

import torch
import trl
from calculator_tool import calculate
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl.chat_template_utils import qwen3_template
from trl_step import Clock


def accuracy(completions: list, answer: list[int], **_: Any) -> list[float]:
    said = [re.findall(r"\d+", (turns[-1].get("content") or "").replace(",", "")) for turns in completions]
    return [float(str(wanted) in numbers) for wanted, numbers in zip(answer, said)]


def measure(job: dict[str, Any], out: str) -> list[dict[str, float]]:
    torch.set_num_threads(job["threads"])
    model, tokenizer = AutoModelForCausalLM.from_pretrained(job["model"], dtype=torch.float32), AutoTokenizer.from_pretrained(job["model"])
    clock = Clock(model, False, None)
    # TRL has no parser for Granite's template, whose calls are written as Qwen3's are.
    fields = {**qwen3_template["fields"], "content": {**qwen3_template["fields"]["content"], "close_pattern": r"<\|end_of_text\|>\s*"}}
    tokenizer.response_template = {**qwen3_template, "start_anchor": "<|start_of_role|>assistant<|end_of_role|>", "fields": fields}
    config = trl.GRPOConfig(
        output_dir=out, use_cpu=True, bf16=False, gradient_checkpointing=False, max_steps=job["steps"], learning_rate=1e-9,
        num_generations=job["episodes"], per_device_train_batch_size=job["episodes"], gradient_accumulation_steps=job["prompts"],
        max_completion_length=job["episodeTokens"], max_tool_calling_iterations=1, shuffle_dataset=False, beta=job["beta"],
        loss_type="grpo", save_strategy="no", report_to="none", disable_tqdm=True, logging_steps=1,
    )
    trainer = trl.GRPOTrainer(
        model=model, args=config, processing_class=tokenizer,
        reward_funcs=accuracy, tools=[calculate], callbacks=[clock], train_dataset=Dataset.from_list(job["rows"]),
        peft_config=LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"),
    )
    trainer.train()
    return [{**line, "step_time": step["total"], "time/sample": step["sample"]} for line, step in zip(trainer.state.log_history, clock.steps)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        result = measure(json.loads(sys.argv[1]), folder)
    print(json.dumps(result))
