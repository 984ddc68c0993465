"""Times whole steps of TRL's GRPOTrainer. Takes one arm as JSON and prints its result as JSON."""

import json
import random
import resource
import sys
import tempfile
import time
from contextlib import redirect_stdout
from typing import Any

import torch
import trl
from datasets import Dataset
from peft import LoraConfig
from PIL import Image
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoProcessor, PreTrainedTokenizerFast, TrainerCallback


class Clock(TrainerCallback):
    """Records the seconds of each step, and those of them spent in `generate`."""

    def __init__(self, model: Any, cuda: bool, prompt_tokens: int | None) -> None:
        self.steps: list[dict[str, float]] = []
        self.cuda = cuda
        generate = model.generate

        def timed(*args: Any, **kwargs: Any) -> Any:
            assert prompt_tokens in (None, kwargs["input_ids"].shape[1])
            start = self.now()
            result = generate(*args, **kwargs)
            self.sample += self.now() - start
            return result

        model.generate = timed

    def now(self) -> float:
        if self.cuda:
            torch.cuda.synchronize()
        return time.perf_counter()

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.start, self.sample = self.now(), 0.0

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.steps.append({"total": self.now() - self.start, "sample": self.sample})


def measure(arm: dict[str, Any], out: str) -> dict[str, Any]:
    cuda = arm["device"] != "cpu"
    torch.set_num_threads(arm["threads"])
    rng = random.Random(0)
    length = arm["thoughtTokens"] + arm["answerTokens"]
    sequences = arm["prompts"] * arm["generations"]
    sees = "imageTokens" in arm
    # The two tokens around an image count as text.
    prompts = [
        " ".join(f"w{rng.randrange(1, 49148)}" for _ in range(arm["promptTokens"] - 2 * sees))
        for _ in range(arm["prompts"] * arm["steps"])
    ]

    def reward(prompts: list[str], completion_ids: list[list[int]], **_: Any) -> list[float]:
        assert all(len(ids) == length for ids in completion_ids)
        return [rng.random() for _ in prompts]

    kind = AutoModelForImageTextToText if sees else AutoModelForCausalLM
    model = kind.from_pretrained(arm["model"], dtype=torch.bfloat16 if cuda else torch.float32)
    clock = Clock(model, cuda, arm["promptTokens"] + arm.get("imageTokens", 0))
    rows: dict[str, list[Any]] = {"prompt": prompts}
    generation: dict[str, Any] = {"min_new_tokens": length}
    if sees:
        tokenizer = AutoProcessor.from_pretrained(arm["model"])
        image = Image.open(f"{arm['model']}/image.png")
        rows = {"prompt": [[{"role": "user", "content": text}] for text in prompts], "image": [image] * len(prompts)}
        generation["suppress_tokens"] = list(range(49148, 49152))
    else:
        # For a Qwen, AutoTokenizer would rebuild our list of words as Qwen's BPE.
        tokenizer = PreTrainedTokenizerFast.from_pretrained(arm["model"], split_special_tokens=True)
    config = trl.GRPOConfig(
        output_dir=out, use_cpu=not cuda, bf16=cuda, max_steps=arm["steps"], learning_rate=1e-5,
        num_generations=arm["generations"], per_device_train_batch_size=arm["microBatch"],
        gradient_accumulation_steps=sequences // arm["microBatch"], gradient_checkpointing=arm["recompute"],
        max_completion_length=length, generation_kwargs=generation,
        beta=0.04, loss_type="grpo", save_strategy="no", report_to="none", disable_tqdm=True,
    )
    trl.GRPOTrainer(
        model=model, args=config, processing_class=tokenizer, reward_funcs=reward, callbacks=[clock],
        train_dataset=Dataset.from_dict(rows),
        peft_config=LoraConfig(r=64, lora_alpha=128, target_modules=r".*language_model.*_proj" if sees else "all-linear", task_type="CAUSAL_LM"),
    ).train()
    peak = torch.cuda.max_memory_allocated() if cuda else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"steps": clock.steps, "peakBytes": peak, "version": f"TRL {trl.__version__}, PyTorch {torch.__version__}"}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        result = measure(json.loads(sys.argv[1]), folder)
    print(json.dumps(result))
