"""Packs streamed samples into a table, and keeps its bytes on disk while memory is full."""

import mmap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamloader.formats.archives.parts import chunks
from streamloader.formats.archives.tar_stream import Streamed
from streamloader.order.hashing import hashed
from streamloader.reading.buffers import BufferPool
from streamloader.reading.scratch import Scratch, Stretch
from streamloader.runtime.errors import Damage, DataError
from streamloader.runtime.tasks import on_thread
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


@dataclass(frozen=True, slots=True, kw_only=True)
class _Spilled(Buffer):
    """An empty buffer, in the place of one whose bytes are on disk."""

    stretch: Stretch


def spilled(samples: Samples, scratch: Scratch) -> Samples:
    """Packed samples without their buffer. Only `restored` can use them. It blocks."""
    stretch = scratch.put(
        [samples.buffer[0].view[: int((samples.offset + samples.size).max(initial=0))]]
    )
    samples.buffer[:] = _Spilled(memoryview(b""), stretch=stretch)
    return samples


async def restored(samples: Samples, pool: BufferPool) -> Samples:
    """The samples, with the bytes of the spilled ones back in memory."""
    rows = np.flatnonzero([isinstance(buffer, _Spilled) for buffer in samples.buffer.tolist()])
    if not len(rows):
        return samples
    # A sample's members lie together.
    offsets, sizes = samples.offset[rows], samples.size[rows]
    ends = np.where(sizes < 0, 0, offsets + sizes).max(axis=1, initial=0)
    starts = np.minimum(np.where(sizes < 0, 2**62, offsets).min(axis=1, initial=2**62), ends)
    places = np.cumsum(ends - starts) - (ends - starts)
    buffer = pool.lease(int((ends - starts).sum()))

    def read() -> None:
        at = 0
        for old, start, end in zip(samples.buffer[rows], starts, ends, strict=True):
            for chunk in old.stretch[start:end].chunks():
                buffer.view[at : at + len(chunk)] = chunk
                at += len(chunk)

    await on_thread(read)
    moved = replace(samples, buffer=samples.buffer.copy(), offset=samples.offset.copy())
    moved.buffer[rows] = buffer
    moved.offset[rows] = np.where(sizes < 0, 0, offsets + (places - starts)[:, None])
    return moved
