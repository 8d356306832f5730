"""The one file that lists a stored index's shards. docs/formats.md describes it."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from .archives.tar import BLOCK
from .index import BadIndex, TooNew

FORMAT, VERSION = "streamloader-manifest", 1
FOLDER, NAME = "streamloader-index", "manifest.json"

_DIGEST = re.compile(r"[0-9a-f]{32}")


class Entry(NamedTuple):
    """What the order needs to know of a shard before reaching it."""

    size: int
    samples: int
    digest: str  # also names its index
    index_size: int
    extensions: tuple[str, ...]
    faults: tuple[str, ...] = ()
    ignored: str = ""
    returned: str = ""
    broken_at: int | None = None

    @property
    def file_name(self) -> str:
        return f"{self.digest}.slidx"


def encode(entries: Mapping[str, Entry]) -> bytes:
    kinds = {kind: n for n, kind in enumerate(sorted({e.extensions for e in entries.values()}))}
    shards = {
        name: [e.size, e.samples, e.digest, e.index_size, kinds[e.extensions]]
        + ([e.faults, e.ignored] if e.faults or e.ignored or e.returned else [])
        + ([e.returned, e.broken_at] if e.returned or e.broken_at is not None else [])
        for name, e in sorted(entries.items())
    }
    document = {"format": FORMAT, "version": VERSION, "extensions": list(kinds), "shards": shards}
    return json.dumps(document, separators=(",", ":")).encode()


def decode(content: bytes | bytearray) -> dict[str, Entry]:
    try:
        document = json.loads(content)
        if document["format"] != FORMAT:
            raise ValueError
        if VERSION < (version := document["version"]) < 2**32:
            raise TooNew(version)
        if version != VERSION:
            raise ValueError
        kinds = [tuple(map(str, kind)) for kind in document["extensions"]]
        # Each row gives way to its entry, since there may be a million.
        entries: dict[str, Entry] = document["shards"]
        for name, (size, samples, digest, index_size, kind, *rest) in document["shards"].items():
            # Of anything but ints, or of a negative one, the union is an error or out of range.
            if not (0 <= size | samples | index_size | kind < 2**46 and _DIGEST.fullmatch(digest)):
                raise ValueError
            if bool in (type(size), type(samples), type(index_size), type(kind)):
                raise ValueError
            if samples > size // BLOCK:  # each has a header
                raise BadIndex(f"gives {name[:200]!r} {samples:,} samples in {size:,} bytes")
            notes = _notes(rest, size) if rest else ()
            entries[name] = Entry(size, samples, digest, index_size, kinds[kind], *notes)
        return entries
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise BadIndex("is damaged, or is not a streamloader manifest") from None


def _notes(rest: list[Any], size: int) -> tuple[Any, ...]:
    faults, ignored = rest[:2]
    returned, broken_at = rest[2:] or ("", None)
    if broken_at is not None and not 0 <= broken_at <= size:
        raise ValueError
    if not all(type(text) is str for text in [*faults, ignored, returned]):
        raise ValueError
    return tuple(faults), ignored, returned, broken_at
