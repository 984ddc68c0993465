"""Serves a user's reward functions and tools, which are written as for TRL, for as long as a run lasts.

src/util/python-script.ts sends requests as lines of JSON on descriptor 3, and reads the replies there, so the functions
may print freely.
"""

import asyncio
import base64
import copy
import importlib
import importlib.util
import inspect
import io
import json
import math
import os
import signal
import sys
import threading
import traceback
from datetime import date, datetime, timezone
from decimal import Decimal
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Callable

sys.dont_write_bytecode = True  # Importing must leave no __pycache__ in the installed package.
import grpo_ma_tools as tools

# Columns that TRL does not pass on, or whose names its own arguments have.
RESERVED = {"prompt", "prompts", "completion", "completions", "completion_ids", "trainer_state", "log_extra", "log_metric"}


def load(spec: str) -> Callable:
    source, _, name = spec.rpartition(":")
    if not source.endswith(".py"):
        return getattr(importlib.import_module(source), name)
    path = Path(source)
    key = f"{path.stem}_{hash(source) % 10**9}"
    if key not in sys.modules:
        sys.path.insert(0, str(path.parent))
        found = importlib.util.spec_from_file_location(key, path)
        sys.modules[key] = importlib.util.module_from_spec(found)
        found.loader.exec_module(sys.modules[key])
    return getattr(sys.modules[key], name)


def plain_number(value: Any) -> Any:
    """Converts NumPy's and PyTorch's numbers to Python's. Any other value but None becomes text, which the error shows."""
    value = value.item() if hasattr(value, "item") else value
    return value if value is None or (isinstance(value, (int, float)) and math.isfinite(value)) else repr(value)


def utc_time(text: str) -> datetime:
    time = datetime.fromisoformat(text.replace("Z", "+00:00"))
    return time.astimezone(timezone.utc) if time.tzinfo else time.replace(tzinfo=timezone.utc)


CASTS: dict[str, Callable[[Any], Any]] = {
    "bool": lambda value: str(value).lower() == "true",
    "int": int,
    "float": float,
    "decimal": lambda value: Decimal(str(value)),
    "bytes": base64.b64decode,
    "date": lambda text: date.fromisoformat(text[:10]),
    "time": lambda text: utc_time(text).replace(tzinfo=None),
    "utcTime": utc_time,
}


def cast(value: Any, feature: Any) -> Any:
    """The value that `datasets` gives in a column of this type. src/data/formats/features.ts has the types."""
    if value is None:
        return None
    if isinstance(feature, str):
        try:
            return CASTS[feature](value) if feature in CASTS else value
        except (ValueError, OverflowError):  # Text that only looks like a date, such as 2020-13-45.
            return value
    if "list" in feature:
        return [cast(item, feature["list"]) for item in value]
    fields = {name: cast(value.get(name), kind) for name, kind in feature["fields"]}
    is_file = fields.keys() == {"bytes", "path"} and isinstance(fields["bytes"], bytes)
    return (is_file and open_image(fields["bytes"])) or fields


def open_image(content: bytes) -> Any:
    """Returns an upright image that is decoded on first use, or None if Pillow is missing or cannot read it."""
    try:
        from PIL import Image, ImageOps

        image = Image.open(io.BytesIO(content))
    except (ImportError, OSError):
        return None
    has_exif = "exif" in image.info or image.format == "TIFF"
    return ImageOps.exif_transpose(image) if has_exif and image.getexif().get(0x0112, 1) != 1 else image


def with_images(prompt: list[dict], images: list) -> list[dict]:
    """Turns every text into a part and puts the images in their places, as TRL's prepare_multimodal_messages does."""
    left, is_placed, messages = iter(images), False, []
    for message in prompt:
        parts = message.get("content")
        if isinstance(parts, str):
            is_first = message["role"] == "user" and not is_placed
            is_placed = is_placed or is_first
            parts = [{"type": "image"}] * (len(images) * is_first) + [{"type": "text", "text": parts}]
        if parts:
            is_place = [part["type"] == "image" and part.get("image") is None for part in parts]
            message = {**message, "content": [{**p, "image": next(left, None)} if here else p for p, here in zip(parts, is_place)]}
        messages.append(message)
    return messages


def build_row(row: dict, features: list) -> dict:
    """Builds a fresh copy of a row's columns for one response, so that a reward may change them."""
    original, built = cast(json.loads(row["json"]), features[row["features"]]), {}
    for name, field in row["fields"]:
        built[name] = original if "keys" in field else copy.deepcopy(field["value"])
        for key in field.get("keys", []):
            built[name] = built[name][key]
    if "images" in row:
        name, files = row["images"]["field"], row["images"]["files"]
        contents = [Path(file["path"]).read_bytes() if "path" in file else base64.b64decode(file["bytes"]) for file in files]
        images = [open_image(content) for content in contents]
        if all(images):
            built[name] = images if isinstance(built[name], list) else images[0]
            if isinstance(built["prompt"], list):
                built["prompt"] = with_images(built["prompt"], images)
    return built


def completion_of(sample: dict, row: dict) -> Any:
    """As in TRL, a completion is a list of messages if the row's prompt is one, or if it is an episode."""
    if "turns" in sample:
        return sample["turns"]
    return [{"role": "assistant", "content": sample["completion"]}] if isinstance(row["prompt"], list) else sample["completion"]


def build_arguments(samples: list[dict], rows: list[dict], features: list) -> dict:
    """Builds a reward's keyword arguments. As in TRL, each column is a list with one item for each response."""
    built = [build_row(rows[sample["row"]], features) for sample in samples]
    names = dict.fromkeys(name for row in built for name in row if name not in RESERVED)
    return {
        "prompts": [row["prompt"] for row in built],
        "completions": [completion_of(sample, row) for row, sample in zip(built, samples)],
        "completion_ids": [sample["ids"] for sample in samples],
        **{name: [row.get(name) for row in built] for name in names},
    }


def end_with_parent() -> None:
    """Ends this process and those that it starts once descriptor 4 closes.

    Another process waits for that, since a thread could not run while a reward is stuck in C, as in a regular expression.
    """
    # A wrapper script in PYTHON may have started this process, and then leads its group.
    if os.getpgrp() != os.getpid():
        os.setpgid(0, 0)
    if os.fork() == 0:
        try:
            os.close(3)
            os.read(4, 1)
        finally:
            os.killpg(0, signal.SIGKILL)


def ignore(*_: Any, **__: Any) -> None:
    pass


def call_reward(function: Callable, request: dict, loop: asyncio.AbstractEventLoop) -> list:
    arguments, state = build_arguments(**request["arguments"]), SimpleNamespace(**request["state"])
    values = function(**arguments, trainer_state=state, log_extra=ignore, log_metric=ignore)
    values = loop.run_until_complete(values) if inspect.isawaitable(values) else values
    return [plain_number(value) for value in values]


def main() -> None:
    end_with_parent()
    sys.path[0] = ""  # Modules are imported from the working folder, and not from this file's.
    loop, writing = asyncio.new_event_loop(), threading.Lock()
    with open(3, encoding="utf-8", closefd=False) as requests, open(3, "w", closefd=False) as replies:

        def send(number: int, reply: dict) -> None:
            with writing:
                sys.stdout.flush()
                print(json.dumps({"id": number, **reply}), file=replies, flush=True)

        for line in requests:
            request = json.loads(line)
            kind, reply = request["kind"], partial(send, request["id"])
            try:
                function = load(request["function"])
                if kind == "tool":
                    tools.start_call(function, request["input"], reply)
                elif kind == "describe":
                    reply({"value": tools.describe(function)})
                else:
                    reply({"value": call_reward(function, request, loop) if kind == "reward" else None})
            except Exception as error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                where = "" if frame.filename in (__file__, tools.__file__) else f" ({frame.filename}, line {frame.lineno})"
                reply({"error": f"{type(error).__name__}: {error}{where}"})


main()
