"""Python functions as tools: a schema from the type hints and the docstring, as TRL makes it, and calls that overlap."""

import asyncio
import inspect
import json
import re
import threading
import types
from functools import cache
from typing import Any, Callable, Literal, Union, get_args, get_origin, get_type_hints

TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null", list: "array", tuple: "array", dict: "object"}
UNIONS = (Union, getattr(types, "UnionType", Union))


def schema_of(hint: Any) -> dict:
    origin, parts = get_origin(hint) or hint, get_args(hint)
    if hint is Any:
        return {}
    if origin is Literal:
        kinds = sorted({TYPES[type(part)] for part in parts})
        return {"type": kinds[0] if len(kinds) == 1 else kinds, "enum": list(parts)}
    if origin in UNIONS:
        options = [schema_of(part) for part in parts if part is not type(None)]
        are_plain = all(option.keys() == {"type"} for option in options)
        joined = options[0] if len(options) == 1 else {"type": sorted(o["type"] for o in options)} if are_plain else {"anyOf": options}
        return {**joined, "nullable": True} if len(options) < len(parts) else joined
    schema: dict = {"type": TYPES.get(origin, "object")}
    if origin is list and parts:
        schema["items"] = schema_of(parts[0])
    elif origin is tuple and parts and ... not in parts:
        schema["prefixItems"] = [schema_of(part) for part in parts]
    elif origin is dict and parts:
        schema["additionalProperties"] = schema_of(parts[1])
    return schema


def describe(function: Callable) -> dict:
    """Makes a tool's schema. Its docstring is in Google's style. An argument's text may end in (choices: ["a", "b"])."""
    description, *sections = re.split(r"^(Args|Returns|Raises):", inspect.getdoc(function) or "", flags=re.M)
    titled = dict(zip(sections[::2], sections[1::2]))
    signature, hints = inspect.signature(function).parameters, get_type_hints(function)
    _, *pieces = re.split(rf"^\s*({'|'.join(signature) or '(?!)'})(?: \([^)]*\))?:", titled.get("Args", ""), flags=re.M)
    notes = {name: " ".join(text.split()) for name, text in zip(pieces[::2], pieces[1::2])}
    properties = {}
    for name in signature:
        if name not in hints:
            raise TypeError(f"the argument {name} has no type hint")
        properties[name] = schema_of(hints[name])
        note, choices = re.fullmatch(r"(.*?)\s*(?:\(choices:\s*(\[.*\])\))?", notes.get(name, "")).groups()
        if choices:
            properties[name]["enum"] = json.loads(choices)
        if note:
            properties[name]["description"] = note
    required = [name for name, parameter in signature.items() if parameter.default is parameter.empty]
    parameters = {"type": "object", "properties": properties, **({"required": required} if required else {})}
    described = {"description": description.strip(), "parameters": parameters}
    if "return" in hints:
        described["return"] = {**schema_of(hints["return"]), **({"description": titled["Returns"].strip()} if "Returns" in titled else {})}
    return described


@cache
def shared_loop() -> asyncio.AbstractEventLoop:
    """Async tools all run on one loop, so that they can share a client."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def start_call(function: Callable, arguments: str, finish: Callable[[dict], None]) -> None:
    """Calls a tool with arguments in JSON. Each call has a thread, so one that never ends holds up no other."""
    loop = shared_loop()

    def run() -> None:
        try:
            result = function(**json.loads(arguments))
            if inspect.iscoroutine(result):
                result = asyncio.run_coroutine_threadsafe(result, loop).result()
            finish({"value": str(result)})
        except BaseException as error:  # SystemExit would end only this thread, with no reply.
            finish({"error": str(error) or type(error).__name__})

    threading.Thread(target=run, daemon=True).start()
