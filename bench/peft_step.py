"""Times whole steps of plain GRPO in Transformers and PEFT, for a machine without TRL. It takes trl_step.py's arms.

A step does what TRL's does: `generate`, the reference pass, and the update in micro-batches. It takes text only.
"""

import json
import resource
import sys
import time
from contextlib import redirect_stdout
from typing import Any

import peft
import torch
import transformers


def measure(arm: dict[str, Any]) -> dict[str, Any]:
    device = arm["device"]
    cuda = device != "cpu"
    torch.set_num_threads(arm["threads"])
    torch.manual_seed(0)
    length = arm["thoughtTokens"] + arm["answerTokens"]
    base = transformers.AutoModelForCausalLM.from_pretrained(arm["model"], dtype=torch.bfloat16 if cuda else torch.float32)
    model = peft.get_peft_model(base.to(device), peft.LoraConfig(r=64, lora_alpha=128, target_modules="all-linear", task_type="CAUSAL_LM"))
    if arm["recompute"]:
        model.gradient_checkpointing_enable(dict(use_reentrant=False))
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-5, fused=True)

    def now() -> float:
        if cuda:
            torch.cuda.synchronize()
        return time.perf_counter()

    def log_probs(ids: torch.Tensor) -> torch.Tensor:
        logits = model(ids[:, :-1], logits_to_keep=length, use_cache=False).logits
        return logits.float().log_softmax(-1).gather(-1, ids[:, -length:, None])[..., 0]

    def step() -> dict[str, float]:
        prompts = torch.randint(1, 49148, (arm["prompts"], arm["promptTokens"]), device=device).repeat_interleave(arm["generations"], 0)
        lengths = dict(min_new_tokens=length, max_new_tokens=length)
        start = now()
        ids = model.eval().generate(prompts, attention_mask=torch.ones_like(prompts), do_sample=True, top_k=0, pad_token_id=0, **lengths)
        assert ids.shape[1] == arm["promptTokens"] + length
        sampled = now()
        batches = ids.split(arm["microBatch"])
        with torch.no_grad(), model.disable_adapter():
            references = [log_probs(batch) for batch in batches]
        scored = now()
        rewards = torch.rand(arm["prompts"], arm["generations"], device=device)
        advantages = ((rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-4)).reshape(-1, 1)
        model.train()
        for batch, reference, advantage in zip(batches, references, advantages.split(arm["microBatch"])):
            own = log_probs(batch)
            gap = reference - own
            loss = 0.04 * (gap.exp() - gap - 1) - (own - own.detach()).exp() * advantage
            (loss.mean(1).sum() / len(ids)).backward()
        assert torch.nn.utils.clip_grad_norm_(trained, 1.0) > 0
        optimizer.step()
        optimizer.zero_grad()
        end = now()
        return {"total": end - start, "sample": sampled - start, "reference": scored - sampled, "update": end - scored}

    # As in TRL with bf16 on. Without it PEFT would compute the fp32 adapter in fp32.
    with torch.autocast("cuda", torch.bfloat16, enabled=cuda, cache_enabled=False):
        steps = [step() for _ in range(arm["steps"])]
    peak = torch.cuda.max_memory_allocated() if cuda else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    version = f"Transformers {transformers.__version__}, PEFT {peft.__version__}, PyTorch {torch.__version__}"
    return {"steps": steps, "peakBytes": peak, "version": version}


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        result = measure(json.loads(sys.argv[1]))
    print(json.dumps(result))
