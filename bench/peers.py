"""Times whole steps of TRL's GRPOTrainer, or of a plain loop in Transformers and PEFT on a machine without TRL.

It takes a job of workloads.ts as JSON, and prints the result. The first step only warms up, on a few tokens.
"""

import json
import random
import resource
import sys
import tempfile
import time
from contextlib import redirect_stdout
from importlib.util import find_spec
from typing import Any

import peft
import torch
import transformers

job = json.loads(sys.argv[1])
cuda = job["device"] != "cpu"
config = {"bf16": cuda, "gradient_checkpointing": False, **job["config"]}
generations, length = job["thoughts"], job["thoughtTokens"] + job["answerTokens"]
sees = "imageTokens" in job
WARM_UP_TOKENS = 4
lora = peft.LoraConfig(
    r=job["rank"], lora_alpha=2 * job["rank"], task_type="CAUSAL_LM",
    target_modules=r".*language_model.*_proj" if sees else "all-linear",
)


def now() -> float:
    if cuda:
        torch.cuda.synchronize()
    return time.perf_counter()


def load_model() -> Any:
    kind = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    return kind.from_pretrained(job["model"], dtype=torch.bfloat16 if config["bf16"] else torch.float32)


class Clock(transformers.TrainerCallback):
    """Records the seconds of each step and of its calls of `generate`, which it cuts short in the first step."""

    def __init__(self, model: Any) -> None:
        self.steps: list[dict[str, float]] = []
        generate = model.generate

        def timed(*args: Any, **kwargs: Any) -> Any:
            if not self.steps:
                kwargs.update(min_new_tokens=WARM_UP_TOKENS, max_new_tokens=WARM_UP_TOKENS)
            elif "rows" not in job:
                assert kwargs["input_ids"].shape[1] == job["promptTokens"] + job.get("imageTokens", 0)
            start = now()
            result = generate(*args, **kwargs)
            self.sample += now() - start
            return result

        model.generate = timed

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.start, self.sample = now(), 0.0

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.steps.append({"total": now() - self.start, "sample": self.sample})


def random_rows() -> tuple[list[dict[str, Any]], Any]:
    """Returns prompts of the job's length, and the tokenizer or processor that keeps them so."""
    # The two tokens around an image count as text.
    sizes = [WARM_UP_TOKENS] * job["prompts"] + [job["promptTokens"] - 2 * sees] * job["prompts"] * (job["steps"] - 1)
    texts = [" ".join(f"w{random.randrange(1, 1000)}" for _ in range(size)) for size in sizes]
    config["generation_kwargs"] = {"min_new_tokens": length}
    if not sees:
        # For a Qwen, AutoTokenizer would rebuild our list of words as Qwen's BPE.
        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(job["model"], split_special_tokens=True)
        return [{"prompt": text} for text in texts], tokenizer
    from PIL import Image

    config["generation_kwargs"]["suppress_tokens"] = list(range(49148, 49152))
    image = Image.open(f"{job['model']}/image.png")
    rows = [{"prompt": [{"role": "user", "content": text}], "image": image} for text in texts]
    return rows, transformers.AutoProcessor.from_pretrained(job["model"])


def real_rows() -> tuple[list[dict[str, Any]], Any]:
    from trl.chat_template_utils import qwen3_template

    tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
    if job.get("hasTool"):
        # TRL has no parser for Granite's template, whose calls are written as Qwen3's are.
        content = {**qwen3_template["fields"]["content"], "close_pattern": r"<\|end_of_text\|>\s*"}
        tokenizer.response_template = {
            **qwen3_template, "start_anchor": "<|start_of_role|>assistant<|end_of_role|>",
            "fields": {**qwen3_template["fields"], "content": content},
        }
        config["max_tool_calling_iterations"] = 1
    rows = [{"prompt": [{"role": "user", "content": row["question"]}], "answer": row["answer"]} for row in job["rows"]]
    return rows * job["steps"], tokenizer


def trl_steps(out: str) -> dict[str, Any]:
    import trl
    from calculator_tool import calculate
    from datasets import Dataset

    model, is_real = load_model(), "rows" in job
    clock = Clock(model)
    rows, tokenizer = real_rows() if is_real else random_rows()

    def reward(completions: list[Any], completion_ids: list[list[int]], answer: Any = None, **_: Any) -> list[float]:
        if is_real:
            return [float(gold in (turns[-1].get("content") or "")) for turns, gold in zip(completions, answer)]
        assert not clock.steps or all(len(ids) == length for ids in completion_ids)
        return [random.random() for _ in completions]

    arguments = trl.GRPOConfig(
        output_dir=out, use_cpu=not cuda, max_steps=job["steps"], learning_rate=1e-9 if is_real else 1e-5, beta=0.04,
        loss_type="grpo", num_generations=generations, max_completion_length=length, shuffle_dataset=False,
        per_device_train_batch_size=job["microBatch"], gradient_accumulation_steps=job["prompts"] * generations // job["microBatch"],
        save_strategy="no", report_to="none", disable_tqdm=True, logging_steps=1, **config,
    )
    trainer = trl.GRPOTrainer(
        model=model, args=arguments, processing_class=tokenizer, reward_funcs=reward, callbacks=[clock],
        train_dataset=Dataset.from_list(rows), peft_config=lora, tools=[calculate] if job.get("hasTool") else None,
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    lengths = [line["completions/mean_length"] for line in trainer.state.log_history[1 : job["steps"]]]
    natural = {"meanLength": sum(lengths) / len(lengths)} if is_real else {}
    return {"steps": clock.steps, "version": f"TRL {trl.__version__}'s GRPOTrainer", **natural}


def peft_steps() -> dict[str, Any]:
    """Does what a step of TRL does: `generate`, the reference pass, and the update in micro-batches."""
    if sees or "rows" in job:
        sys.exit("This workload needs TRL.")
    device, size = job["device"], job["microBatch"]
    model = peft.get_peft_model(load_model().to(device), lora)
    if config["gradient_checkpointing"]:
        model.gradient_checkpointing_enable(dict(use_reentrant=False))
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-5, fused=True)

    def step(prompt_tokens: int, length: int) -> dict[str, float]:
        def log_probs(ids: torch.Tensor) -> torch.Tensor:
            logits = model(ids[:, :-1], logits_to_keep=length, use_cache=False).logits
            return logits.float().log_softmax(-1).gather(-1, ids[:, -length:, None])[..., 0]

        prompts = torch.randint(1, 1000, (job["prompts"], prompt_tokens), device=device).repeat_interleave(generations, 0)
        lengths = dict(min_new_tokens=length, max_new_tokens=length)
        start = now()
        ids = model.eval().generate(prompts, attention_mask=torch.ones_like(prompts), do_sample=True, top_k=0, pad_token_id=0, **lengths)
        assert ids.shape[1] == prompt_tokens + length
        sampled = now()
        with torch.no_grad(), model.disable_adapter():
            references = [log_probs(batch) for batch in ids.split(size)]
        scored = now()
        rewards = torch.rand(job["prompts"], generations, device=device)
        advantages = ((rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-4)).reshape(-1, 1)
        model.train()
        for batch, reference, advantage in zip(ids.split(size), references, advantages.split(size)):
            own = log_probs(batch)
            gap = reference - own
            loss = 0.04 * (gap.exp() - gap - 1) - (own - own.detach()).exp() * advantage
            (loss.mean(1).sum() / len(ids)).backward()
        assert torch.nn.utils.clip_grad_norm_(trained, 1.0) > 0
        optimizer.step()
        optimizer.zero_grad()
        return {"total": now() - start, "sample": sampled - start, "reference": scored - sampled}

    # This is what TRL does with bf16 on. Without it PEFT would compute the fp32 adapter in fp32.
    with torch.autocast(device, torch.bfloat16, enabled=config["bf16"], cache_enabled=False):
        steps = [step(WARM_UP_TOKENS, WARM_UP_TOKENS), *(step(job["promptTokens"], length) for _ in range(job["steps"] - 1))]
    return {"steps": steps, "version": f"Transformers {transformers.__version__} and PEFT {peft.__version__}"}


torch.set_num_threads(job["threads"])
transformers.set_seed(0)
transformers.logging.set_verbosity_error()
peer = job.get("peer") or ("trl" if find_spec("trl") and find_spec("datasets") else "peft")
with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
    result = trl_steps(folder) if peer == "trl" else peft_steps()
peak = torch.cuda.max_memory_allocated() if cuda else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
print(json.dumps({**result, "peakBytes": peak, "version": f"{result['version']}, PyTorch {torch.__version__}"}))
