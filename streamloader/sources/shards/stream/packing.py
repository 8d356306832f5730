"""Packs streamed samples into a table."""

import mmap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamloader.formats.archives.parts import chunks
from streamloader.formats.archives.tar_stream import Streamed
from streamloader.order.hashing import hashed
from streamloader.runtime.errors import Damage, DataError
from streamloader.samples.table import MISSING, Buffer, Detail, Samples, Selector, lacking
from streamloader.storage.files import File

from .joining import CURE

_APART = f" If its other members lie elsewhere in the shard, {CURE}."


class Row(NamedTuple):
    """A sample, and the number of its shard."""

    shard: int
    sample: Streamed


def packed(
    rows: Sequence[Row],
    buffer: Buffer,
    files: Sequence[File],
    selectors: tuple[Selector, ...] | None,
    seed: int,
) -> Samples:
    """Copies the samples' members into `buffer`."""
    columns = selectors or tuple(
        (e,) for e in sorted({e for row in rows for e in row.sample.contents})
    )
    samples = Samples.blank(columns, len(rows))
    view, end = buffer.view, 0
    # numpy takes a new buffer's page faults without the GIL, which the copies below would hold.
    np.frombuffer(view, np.uint8)[: sum(row.sample.size for row in rows) : mmap.PAGESIZE] = 0
    found: list[int] = []  # an offset and a size for each row and column
    for number, (shard, sample) in enumerate(rows):
        spans = {}
        for extension, pieces in sample.contents.items():
            start = end
            for piece in chunks(pieces):
                view[end : end + len(piece)] = piece
                end += len(piece)
            spans[extension] = start, end - start
        for selector in columns:
            for extension in selector:
                if extension in spans:
                    found += spans[extension]
                    break
            else:
                found += 0, MISSING
                if selectors:
                    samples.detail[number] = lacking(sample.extensions, _APART)
        if sample.fault:
            # One with no members stands in for what a damaged shard's count promised.
            kind = DataError if sample.extensions else Damage
            samples.detail[number] = Detail(fault=kind(f"{files[shard].url} {sample.fault}."))
    table = np.array(found, np.int64).reshape(len(rows), len(columns), 2)
    samples.offset[:], samples.size[:] = table[..., 0], table[..., 1]
    shards = np.array([row.shard for row in rows], np.int64)
    samples.buffer[:] = buffer
    samples.key[:] = [row.sample.key for row in rows]
    samples.url[:] = [files[row.shard].url for row in rows]
    samples.seed[:] = hashed(
        hashed(seed, shards), np.array([row.sample.row for row in rows], np.int64)
    )
    return samples
