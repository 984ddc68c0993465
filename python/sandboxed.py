"""Runs inside the sandbox. Its job comes as JSON on descriptor 3, and its mode says what it is:

parse   prints which of some candidate programs is the first to compile
script  runs a model's program on one input
serve   loads a model's program, and answers calls to one of its functions
check   runs the tests, calling a `serve` process in another sandbox, and exits with 0 if all pass

Only plain values cross from `serve` to `check`, so a program can neither see the tests nor return an object that
equals everything.
"""

import json
import os
import resource
import sys
from typing import Any

# Programs written for LeetCode take these for granted.
PRELUDE = "import math\n" + "".join(
    f"import {name}\nfrom {name} import *\n" for name in ["typing", "collections", "functools", "itertools", "heapq", "bisect"]
)
CONTAINERS = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset, "bytes": bytes}


def encode(value: Any) -> Any:
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, dict):
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    for name, kind in CONTAINERS.items():
        if isinstance(value, kind):
            return {name: [encode(item) for item in value]}
    raise TypeError(f"{type(value).__name__} is not a plain value")


def decode(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    [(name, items)] = value.items()
    if name == "dict":
        return {decode(key): decode(item) for key, item in items}
    return CONTAINERS[name](decode(item) for item in items)


class Channel:
    """Takes over standard input and output, so that nothing printed can pass for a message."""

    def __init__(self) -> None:
        self.reader, self.writer = open(os.dup(0)), open(os.dup(1), "w")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def send(self, value: Any) -> None:
        print(json.dumps(encode(value)), file=self.writer, flush=True)

    def receive(self) -> Any:
        return decode(json.loads(self.reader.readline()))


def module(name: str) -> dict:
    """The names of a new module. Dataclasses look their module up, so it is registered."""
    sys.modules[name] = type(sys)(name)
    return vars(sys.modules[name])


def parse(job: dict) -> None:
    for index, source in enumerate(job["candidates"]):
        try:
            compile(source, "program", "exec")
        except (SyntaxError, ValueError):
            continue
        return print(index)


def script(job: dict) -> None:
    # A real file, since fast-input idioms ask for the size of standard input.
    with open(os.memfd_create("input"), "w+") as file:
        file.write(job["input"])
        file.seek(0)
        os.dup2(file.fileno(), 0)
    sys.stdin = open(0, closefd=False)
    exec(compile(job["source"], "program", "exec"), module("__main__"))


def serve(job: dict) -> None:
    channel, names = Channel(), module("program")
    if job["prelude"]:
        exec(PRELUDE, names)
    exec(compile(job["source"], "program", "exec"), names)
    while (call := channel.receive()) is not None:
        is_method = hasattr(names.get("Solution"), job["name"])
        function = getattr(names["Solution"](), job["name"]) if is_method else names[job["name"]]
        channel.send(function(*call[0], **call[1]))


def listed(value: Any) -> Any:
    """Data files do not tell tuples from lists."""
    if isinstance(value, dict):
        return {key: listed(item) for key, item in value.items()}
    return [listed(item) for item in value] if isinstance(value, (list, tuple)) else value


def check(job: dict) -> None:
    import ast

    channel = Channel()

    def candidate(*args: Any, **kwargs: Any) -> Any:
        channel.send([args, kwargs])
        return channel.receive()

    if "test" in job:
        names: dict = {}
        exec(job["helpers"], names)
        names[job["name"]] = candidate
        exec(job["test"], names)
        names["check"](candidate)
    for case in job.get("cases", []):
        read = ast.literal_eval if case["syntax"] == "python" else json.loads
        result, wanted = listed(candidate(*read(case["input"]))), listed(read(case["output"]))
        # Sets made from APPS wrap the expected value in a list, but not always.
        assert result == wanted or (case["mayWrap"] and [result] == wanted)
    channel.send(None)


def main() -> None:
    with open(3, encoding="utf-8") as file:
        job = json.load(file)
    for name, limit in job.pop("limits").items():
        resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (limit, limit))
    sys.setrecursionlimit(10000)
    if hasattr(sys, "set_int_max_str_digits"):
        sys.set_int_max_str_digits(0)
    {"parse": parse, "script": script, "serve": serve, "check": check}[job["mode"]](job)


main()
