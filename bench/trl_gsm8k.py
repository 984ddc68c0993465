"""Times one step of TRL's GRPOTrainer on a pretrained model and real prompts. Takes the job as JSON, and prints its result."""

import json
import resource
import sys
import tempfile
from contextlib import redirect_stdout
from typing import Any

import torch
import trl
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl_step import Clock


def measure(job: dict[str, Any], out: str) -> dict[str, Any]:
    torch.set_num_threads(job["threads"])
    lengths: list[int] = []

    def accuracy(completions: list[Any], completion_ids: list[list[int]], answer: list[str], **_: Any) -> list[float]:
        lengths.extend(map(len, completion_ids))
        return [float(gold in completion[0]["content"]) for completion, gold in zip(completions, answer)]

    rows = [{"prompt": [{"role": "user", "content": row["question"]}], "answer": row["answer"]} for row in job["rows"]]
    model = AutoModelForCausalLM.from_pretrained(job["model"], dtype=torch.float32)
    clock = Clock(model, False, None)
    config = trl.GRPOConfig(
        output_dir=out, use_cpu=True, bf16=False, max_steps=1, learning_rate=1e-5, num_generations=job["samples"],
        per_device_train_batch_size=job["samples"], gradient_accumulation_steps=len(rows), gradient_checkpointing=False,
        max_completion_length=job["tokens"], beta=0.04, loss_type="grpo", save_strategy="no", report_to="none", disable_tqdm=True,
    )
    trl.GRPOTrainer(
        model=model, args=config, processing_class=AutoTokenizer.from_pretrained(job["model"]), reward_funcs=accuracy,
        callbacks=[clock], train_dataset=Dataset.from_list(rows),
        peft_config=LoraConfig(r=64, lora_alpha=128, target_modules="all-linear", task_type="CAUSAL_LM"),
    ).train()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"steps": clock.steps, "peakBytes": peak, "meanLength": sum(lengths) / len(lengths)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        result = measure(json.loads(sys.argv[1]), folder)
    print(json.dumps(result))
