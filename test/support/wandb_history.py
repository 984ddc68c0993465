"""Prints the run id, config and history of each offline run file, read with the client's own record types."""

import json
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER, FULL, LAST = 32768, 7, 1, 4


def records(path: str) -> Iterator[Record]:
    """The file is a LevelDB log, after a header of its own."""
    data, at, pieces = Path(path).read_bytes(), HEADER, b""
    while at + HEADER <= len(data):
        if BLOCK - at % BLOCK < HEADER:
            at += BLOCK - at % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pieces += data[at + HEADER : at + HEADER + length]
        at += HEADER + length
        if kind in (FULL, LAST):
            yield Record.FromString(pieces)
            pieces = b""


def values(items: list) -> dict[str, object]:
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


for file in sys.argv[1:]:
    found = list(records(file))
    run = {
        "id": next(record.run.run_id for record in found if record.HasField("run")),
        "config": values([item for record in found for item in record.config.update]),
        "history": [values(record.history.item) for record in found if record.HasField("history")],
    }
    print(json.dumps(run))
