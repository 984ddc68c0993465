"""Transformers' token ids or text for each case in a JSON file, or null where it refuses the conversation."""

import json
import sys
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer
from transformers.utils import chat_template_utils


class FixedClock(datetime):
    """The time that templates see, which is NOW in chats.ts."""

    @classmethod
    def now(cls, tz: Any = None) -> datetime:
        return datetime(2025, 3, 4, 5, 6)


chat_template_utils.datetime = FixedClock
tokenizer_of = cache(AutoTokenizer.from_pretrained)


def encode(model: str, template: str | None, messages: list[dict[str, Any]], kwargs: dict[str, Any]) -> Any:
    """`template` is the path of a template to use in place of the model's."""
    tokenizer = tokenizer_of(model)
    continues = messages[-1]["role"] == "assistant"
    try:
        return tokenizer.apply_chat_template(
            messages,
            chat_template=template and Path(template).read_text(encoding="utf-8"),
            add_generation_prompt=not continues,
            continue_final_message=continues,
            return_dict=False,
            **kwargs,
        )
    except Exception:  # A template may raise anything.
        return None


with open(sys.argv[1], encoding="utf-8") as cases:
    print(json.dumps([encode(c["model"], c.get("template"), c["messages"], c["kwargs"]) for c in json.load(cases)]))
