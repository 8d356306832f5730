"""What is kept of each file's footer, and the form in which a dataset's are cached."""

import base64
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ARRAYS = ("rows", "weights", "leaf_bytes", "decoders", "runs")


def _none() -> NDArray[np.int64]:
    return np.empty(0, np.int64)


@dataclass(eq=False)
class Summary:
    """Enough of one file to order its rows and to plan memory."""

    fault: str = ""  # why it cannot be read, to follow its name
    digest: str = ""  # of the footer
    footer_size: int = 0
    footer: bytes = b""  # in zlib, if it is worth keeping
    schema: str = ""  # Arrow's, serialised, in hex. Files that agree share one string
    rows: NDArray[np.int64] = field(default_factory=_none)  # of each row group
    weights: NDArray[np.int64] = field(default_factory=_none)  # their sizes, on any scale
    leaf_bytes: NDArray[np.int64] = field(default_factory=_none)  # of each leaf column, decoded
    decoders: NDArray[np.int64] = field(default_factory=_none)  # the bytes that each one's holds
    media: int | None = None  # the leaf that is most of the file, if it can be read in place
    depth: int = 0  # its definition level where it has a value
    # The offset, size and first row of each run of its pages, end to end.
    runs: NDArray[np.int64] = field(default_factory=_none)

    @property
    def length(self) -> int:
        return int(self.rows.sum())


def encode(summaries: Sequence[Summary]) -> bytes:
    schemas = {schema: n for n, schema in enumerate({one.schema: 0 for one in summaries})}
    files = [
        vars(one)
        | {name: _text(getattr(one, name).astype("<i8").tobytes()) for name in _ARRAYS}
        | {"footer": _text(one.footer), "schema": schemas[one.schema]}
        for one in summaries
    ]
    return zlib.compress(json.dumps({"schemas": list(schemas), "files": files}).encode(), 1)


def decode(content: bytes) -> list[Summary]:
    """The inverse of `encode`. It gives none for anything else."""

    def summary(entry: dict[str, Any]) -> Summary:
        entry |= {name: np.frombuffer(base64.b64decode(entry[name]), "<i8") for name in _ARRAYS}
        entry["footer"] = base64.b64decode(entry["footer"])
        return Summary(**entry | {"schema": document["schemas"][entry["schema"]]})

    try:
        document = json.loads(zlib.decompress(content))
        return list(map(summary, document["files"]))
    except (ValueError, TypeError, LookupError, zlib.error):
        return []


def _text(content: bytes) -> str:
    return base64.b64encode(content).decode()
