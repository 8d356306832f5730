"""Reads a streamed dataset's first samples, for its identity, its sizes and its stand-ins."""

import hashlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamloader.formats.archives.parts import chunks
from streamloader.order.hashing import Ints
from streamloader.storage.files import File

from .packing import Row
from .shard_stream import ShardStream


@dataclass(frozen=True)
class Probe:
    """What the first samples of the data say of the rest."""

    rows: list[Row]
    size: int  # that they take up in the archive
    sequential: bool  # compressed, or not to be read at an offset


async def first_samples(
    files: Sequence[File], start: int, count: int, open_shard: Callable[[int], ShardStream]
) -> Probe | None:
    """At least `count` good samples, if there are so many, of the first shard that has any."""
    for shard in itertools.chain(range(start, len(files)), range(start)):
        stream = open_shard(shard)
        rows: list[Row] = []
        try:
            while True:
                block = await stream.next_block()
                rows += [Row(shard, sample) for sample in block.samples if not sample.fault]
                if block.cursor is None or len(rows) >= count:
                    break
            size = stream.position if block.cursor is None else block.cursor.start
        finally:
            await stream.close()
        if rows:
            return Probe(rows, size, stream.compressed or not files[shard].seekable)
    return None


def identity(sizes: list[int], counts: Ints | None, probe: Probe) -> dict[str, Any]:
    content = hashlib.sha256(np.array(sizes, "<i8").tobytes())
    for row in probe.rows:
        content.update(row.sample.key)
        for chunk in chunks(itertools.chain(*row.sample.contents.values())):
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
