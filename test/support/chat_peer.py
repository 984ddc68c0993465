"""Transformers' token ids for each case in a JSON file, or null where it refuses the conversation."""

import json
import sys
from functools import cache
from typing import Any

from transformers import AutoTokenizer

tokenizer_of = cache(AutoTokenizer.from_pretrained)


def encode(model: str, template: str | None, messages: list[dict[str, Any]], kwargs: dict[str, Any]) -> list[int] | None:
    tokenizer = tokenizer_of(model)
    continues = messages[-1]["role"] == "assistant"
    try:
        return tokenizer.apply_chat_template(
            messages,
            chat_template=template,
            add_generation_prompt=not continues,
            continue_final_message=continues,
            return_dict=False,
            **kwargs,
        )
    except Exception:  # A template may raise anything.
        return None


with open(sys.argv[1], encoding="utf-8") as cases:
    print(json.dumps([encode(c["model"], c.get("template"), c["messages"], c["kwargs"]) for c in json.load(cases)]))
