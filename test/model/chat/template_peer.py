"""The text that Transformers gives for each template's conversations in a JSON file, or null where it fails."""

import json
import sys
from datetime import datetime
from typing import Any

from transformers import PreTrainedTokenizerFast
from transformers.utils import chat_template_utils


class FixedClock(datetime):
    @classmethod
    def now(cls, tz: Any = None) -> datetime:
        return datetime(2025, 3, 4, 5, 6)


def render(template: str, messages: list[dict[str, Any]], variables: dict[str, Any]) -> str | None:
    continues = messages[-1]["role"] == "assistant"
    try:
        return tokenizer.apply_chat_template(
            messages,
            chat_template=template,
            add_generation_prompt=not continues,
            continue_final_message=continues,
            tokenize=False,
            **variables,
        )
    except Exception:  # A template may raise anything.
        return None


chat_template_utils.datetime = FixedClock
tokenizer = PreTrainedTokenizerFast(tokenizer_file=sys.argv[1])
with open(sys.argv[2], encoding="utf-8") as file:
    print(json.dumps([[render(each["template"], *case) for case in each["cases"]] for each in json.load(file)]))
