"""Serves a user's reward functions, which have TRL's signature, for as long as a run lasts.

Requests and replies are lines of JSON on descriptor 3, so the functions may print freely.
"""

import asyncio
import importlib
import importlib.util
import inspect
import json
import math
import sys
import traceback
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Callable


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


def plain(value: Any) -> Any:
    """NumPy's and PyTorch's numbers become Python's. What is no finite number becomes text, for the error."""
    value = value.item() if hasattr(value, "item") else value
    return value if value is None or (isinstance(value, (int, float)) and math.isfinite(value)) else repr(value)


def ignore(*_: Any, **__: Any) -> None:
    pass


def main() -> None:
    sys.path[0] = ""  # the working folder, in place of this file's
    loop = asyncio.new_event_loop()
    with open(3, encoding="utf-8", closefd=False) as requests, open(3, "w", closefd=False) as replies:
        for line in requests:
            request = json.loads(line)
            try:
                function, values = load(request["function"]), []
                if "arguments" in request:
                    state = SimpleNamespace(**request["state"])
                    values = function(**request["arguments"], trainer_state=state, log_extra=ignore, log_metric=ignore)
                    values = loop.run_until_complete(values) if inspect.isawaitable(values) else values
                reply = {"value": [plain(value) for value in values]}
            except Exception as error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                where = "" if frame.filename == __file__ else f" ({frame.filename}, line {frame.lineno})"
                reply = {"error": f"{type(error).__name__}: {error}{where}"}
            sys.stdout.flush()
            print(json.dumps(reply), file=replies, flush=True)


main()
