"""Reads a streamed dataset's first samples, for its identity, its sizes and its stand-ins."""

import hashlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamloader.order.hashing import Ints
from streamloader.storage.files import File

from .reader import Rows, ShardReader


@dataclass(frozen=True)
class Probe:
    """What the first samples of the data say of the rest."""

    parts: list[Rows]
    count: int  # of their samples
    size: int  # that they take up in the archive
    sequential: bool  # compressed, or not to be read at an offset

    def first(self, count: int) -> list[Rows]:
        """Up to `count` of its samples."""
        starts = itertools.accumulate(map(len, self.parts), initial=0)
        pairs = zip(self.parts, starts, strict=False)
        return [rows[: count - start] for rows, start in pairs if start < count]


async def first_samples(
    files: Sequence[File], start: int, count: int, open_shard: Callable[[int], ShardReader[Any]]
) -> Probe | None:
    """At least `count` good samples, if there are so many, of the first shard that has any."""
    for shard in itertools.chain(range(start, len(files)), range(start)):
        stream = open_shard(shard)
        parts: list[Rows] = []
        found = 0
        try:
            while True:
                block = await stream.next_block()
                for rows in filter(None, (rows.sound() for rows in block.found)):
                    parts.append(rows)
                    found += len(rows)
                if block.cursor is None or found >= count:
                    break
            size = stream.position if block.cursor is None else block.cursor.start
        finally:
            await stream.close()
        if parts:
            return Probe(parts, found, size, stream.compressed or not files[shard].seekable)
    return None


def identity(sizes: list[int], counts: Ints | None, probe: Probe) -> dict[str, Any]:
    content = hashlib.sha256(np.array(sizes, "<i8").tobytes())
    for rows in probe.parts:
        for chunk in rows.contents():
            content.update(chunk)
    stated = (
        None if counts is None else hashlib.sha256(counts.astype("<i8").tobytes()).hexdigest()[:16]
    )
    return {
        "shards": len(sizes),
        "samples": None if counts is None else int(counts.sum()),
        "bytes": sum(sizes),
        "content": content.hexdigest()[:32],
        "counts": stated,
    }
