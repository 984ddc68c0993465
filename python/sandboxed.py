"""Runs inside the sandbox. Its request comes as JSON on descriptor 3, and its mode says what it is:

parse   prints which of some candidate programs is the first to compile
script  runs a model's program on one input
serve   loads a model's program, and answers calls to its functions
check   runs the tests, calling a `serve` process in another sandbox, and exits with 0 if all pass

Once it is set up, and before any of a program's code runs, it writes a byte to descriptor 4. A process that ends without
that byte is a failure of the sandbox, and not of the program.

Only plain values cross from `serve` to `check`. Any other object crosses as a number, if at all. So a program can neither
see the tests nor return an object that equals everything.
"""

import builtins
import json
import os
import resource
import sys
from typing import Any, Callable, Iterator


def imports(opened: str, named: str) -> str:
    """Takes every name from the modules in `opened`, where a later one wins, and then the modules in `named`."""
    return "".join(f"from {name} import *\n" for name in opened.split()) + f"import {', '.join(named.split())}\n"


LEETCODE = "typing collections functools itertools heapq bisect"
LIVEBENCH = "string re datetime collections heapq bisect copy math random statistics itertools functools operator io sys json"
# The imports that programs may take for granted on LeetCode, and under LiveBench's grader.
PRELUDES = {
    "leetcode": "import math\n" + "".join(f"import {name}\nfrom {name} import *\n" for name in LEETCODE.split()),
    "livebench": imports(f"{LIVEBENCH} builtins typing", LIVEBENCH) + "sys.setrecursionlimit(600_000)",
}
CONTAINERS = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset, "bytes": bytes}


def encode(value: Any, other: Callable[[Any], dict]) -> Any:
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, dict):
        return {"dict": [[encode(key, other), encode(item, other)] for key, item in value.items()]}
    for name, kind in CONTAINERS.items():
        if isinstance(value, kind):
            return {name: [encode(item, other) for item in value]}
    return other(value)


def decode(value: Any, lent: Callable[[int], Any]) -> Any:
    if not isinstance(value, dict):
        return value
    [(name, items)] = value.items()
    if name == "object":
        return lent(items)
    if name == "complex":
        return complex(*items)
    if name == "dict":
        return {decode(key, lent): decode(item, lent) for key, item in items}
    return CONTAINERS[name](decode(item, lent) for item in items)


class Channel:
    """Takes over standard input and output, so that nothing printed can pass for a message."""

    def __init__(self, other: Callable[[Any], dict], lent: Callable[[int], Any]) -> None:
        self.other, self.lent = other, lent
        self.reader, self.writer = open(os.dup(0)), open(os.dup(1), "w")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def send(self, value: Any) -> None:
        print(json.dumps(encode(value, self.other)), file=self.writer, flush=True)

    def receive(self) -> Any:
        return decode(json.loads(self.reader.readline()), self.lent)


def run(request: dict, name: str) -> dict:
    """Runs the program as a new module, and returns its names. Dataclasses look their module up, so it is registered."""
    sys.modules[name] = type(sys)(name)
    names = vars(sys.modules[name])
    exec(PRELUDES.get(request.get("prelude"), ""), names)
    exec(compile(request["source"], "program", "exec"), names)
    return names


def parse(request: dict) -> None:
    for index, source in enumerate(request["candidates"]):
        try:
            compile(source, "program", "exec")
        except (SyntaxError, ValueError):
            continue
        return print(index)


def script(request: dict) -> None:
    # Standard input is a real file, since fast-input idioms ask for its size.
    with open(os.memfd_create("input"), "w+") as file:
        file.write(request["input"])
        file.seek(0)
        os.dup2(file.fileno(), 0)
    sys.stdin = open(0, closefd=False)
    run(request, "__main__")


def serve(request: dict) -> None:
    objects: dict = {}

    def other(value: Any) -> dict:
        if isinstance(value, complex):
            return {"complex": [value.real, value.imag]}
        if not request["lendsObjects"]:
            raise TypeError(f"{type(value).__name__} is not a plain value")
        objects[id(value)] = value
        return {"object": id(value)}

    channel = Channel(other, objects.__getitem__)
    names = run(request, "program")
    while (call := channel.receive()) is not None:
        function, args, kwargs = call
        if function in Lent.OPERATIONS:
            function = Lent.OPERATIONS[function]
        elif hasattr(names.get("Solution"), function):
            function = getattr(names["Solution"](), function)
        else:
            function = names[function]
        channel.send(function(*args, **kwargs))


class Lent:
    """Stands in the checker for an object of the program's, such as a tree's node. It equals only itself."""

    # What the checker can ask to be done to such an object. No function of a program can have one of these names.
    OPERATIONS = {".get": getattr, ".set": setattr, ".list": list, ".bool": bool, ".call": lambda f, /, *a, **k: f(*a, **k)}

    def __init__(self, number: int, function: Callable[[str], Callable]) -> None:
        vars(self).update(_number=number, _function=function)

    def __getattr__(self, name: str) -> Any:
        return self._function(".get")(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._function(".set")(self, name, value)

    def __iter__(self) -> Iterator:
        return iter(self._function(".list")(self))

    def __bool__(self) -> bool:
        return bool(self._function(".bool")(self))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(".call")(self, *args, **kwargs)


def run_asserts(statements: list, function: Callable[[str], Callable]) -> None:
    """Runs MBPP's asserts. A name that is neither defined there nor a builtin is the program's, or a standard module."""
    import ast

    nodes = [node for statement in statements for node in ast.walk(ast.parse(statement))]
    called = [node.func.id for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)]
    owners = {node.value.id for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)}
    names = {name: __import__(name) for name in owners & sys.stdlib_module_names}
    # If the tests call only builtins, the problem asks for a function with a builtin's name, such as `sum`.
    for name in [name for name in called if not hasattr(builtins, name)] or called[:1]:
        names[name] = function(name)
    for statement in statements:
        exec(statement, names)


def listed(value: Any) -> Any:
    """Turns tuples into lists, since data files do not tell them apart."""
    if isinstance(value, dict):
        return {key: listed(item) for key, item in value.items()}
    return [listed(item) for item in value] if isinstance(value, (list, tuple)) else value


def check(request: dict) -> None:
    import ast

    objects: dict = {}

    def other(value: Any) -> dict:
        return {"complex": [value.real, value.imag]} if isinstance(value, complex) else {"object": value._number}

    channel = Channel(other, lambda number: objects.setdefault(number, Lent(number, function)))

    def function(name: str) -> Callable:
        def call(*args: Any, **kwargs: Any) -> Any:
            channel.send([name, args, kwargs])
            return channel.receive()

        return call

    if "asserts" in request:
        run_asserts(request["asserts"], function)
    candidate = function(request.get("name", ""))
    if "test" in request:
        names: dict = {}
        exec(request["helpers"], names)
        names[request["name"]] = candidate
        exec(request["test"], names)
        names["check"](candidate)
    for case in request.get("cases", []):
        read = ast.literal_eval if case["syntax"] == "python" else json.loads
        result, wanted = listed(candidate(*read(case["input"]))), listed(read(case["output"]))
        # Sets made from APPS wrap the expected value in a list, but not always.
        assert result == wanted or (case["mayWrap"] and [result] == wanted)
    channel.send(None)


def main() -> None:
    with open(3, encoding="utf-8") as file:
        request = json.load(file)
    for name, limit in request.pop("limits").items():
        resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (limit, limit))
    sys.setrecursionlimit(10000)
    if hasattr(sys, "set_int_max_str_digits"):
        sys.set_int_max_str_digits(0)
    os.write(4, b".")
    os.close(4)
    {"parse": parse, "script": script, "serve": serve, "check": check}[request["mode"]](request)


main()
