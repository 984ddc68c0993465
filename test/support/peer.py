"""Prints, for each folder, the log-probabilities that Transformers (or PEFT, for an adapter) gives the tokens.

Usage: python peer.py TOKENS_AS_JSON FOLDER...
"""

import json
import sys
from pathlib import Path

import torch
from peft import AutoPeftModelForCausalLM, PeftConfig, PeftModel
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer


def log_probs(folder: str, ids: torch.Tensor) -> list[float]:
    is_adapter = (Path(folder) / "adapter_config.json").exists()
    base = PeftConfig.from_pretrained(folder).base_model_name_or_path if is_adapter else folder
    kind = AutoModelForImageTextToText if AutoConfig.from_pretrained(base).model_type == "mistral3" else AutoModelForCausalLM
    if is_adapter and kind is AutoModelForCausalLM:
        model = AutoPeftModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    elif is_adapter:
        model = PeftModel.from_pretrained(kind.from_pretrained(base, dtype=torch.float32), folder)
    else:
        model, report = kind.from_pretrained(folder, output_loading_info=True)
        assert not any(report.values()), report
        assert AutoTokenizer.from_pretrained(folder).chat_template
    return model(ids).logits[0, :-1].log_softmax(-1).gather(-1, ids[0, 1:, None])[:, 0].tolist()


if __name__ == "__main__":
    print(json.dumps([log_probs(folder, torch.tensor([json.loads(sys.argv[1])])) for folder in sys.argv[2:]]))
