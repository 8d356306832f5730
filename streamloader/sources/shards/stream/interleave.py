"""Reads a rank's shards several at a time, a block from each, and packs their samples."""

import asyncio
import mmap
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamloader.formats.tar_stream import Streamed
from streamloader.order.hashing import hashed
from streamloader.order.streamed import Piece, Pieces
from streamloader.runtime.errors import Damage, DataError
from streamloader.runtime.tasks import finish_despite_cancel
from streamloader.samples.table import Buffer, Detail, Samples, Selector, lacking
from streamloader.storage.files import File

from .shard_stream import Block, ShardCursor, ShardStream

_APART = (
    " If its other members lie elsewhere in the shard, as tar cf leaves them, index the shard or "
    "pack it again with tar --sort=name."
)


@dataclass(frozen=True)
class StreamCheckpoint:
    """A point between two blocks, from which a pass can be read on."""

    cycle: int
    places: int = 0  # samples so far
    next_piece: int = 0
    open_shards: tuple[tuple[int, ShardCursor], ...] = ()  # by piece; the first is read next


class Row(NamedTuple):
    """A sample, and the number of its shard."""

    shard: int
    sample: Streamed


class Interleave:
    """Gives a block from each open piece, round and round.

    `at_once` pieces are open. `early` more are begun before their time, to hide delays.
    """

    def __init__(
        self,
        pieces: Pieces,
        checkpoint: StreamCheckpoint,
        at_once: int,
        early: int,
        open_piece: Callable[[Piece, ShardCursor], ShardStream],
    ) -> None:
        self._pieces, self._at_once, self._early, self._open = pieces, at_once, early, open_piece
        self._cycle, self._places = checkpoint.cycle, checkpoint.places
        self._next = checkpoint.next_piece
        self._active = deque(
            (n, open_piece(pieces[n], cursor)) for n, cursor in checkpoint.open_shards
        )
        self._begun: deque[ShardStream] = deque()

    @property
    def checkpoint(self) -> StreamCheckpoint:
        open_shards = tuple((number, stream.cursor) for number, stream in self._active)
        return StreamCheckpoint(self._cycle, self._places, self._next, open_shards)

    async def next_block(self) -> tuple[ShardStream, Block] | None:
        """The next block and its shard, or None at the end of the pass."""
        wanted = self._at_once + self._early - len(self._active)
        for number in range(
            self._next + len(self._begun), min(self._next + wanted, len(self._pieces))
        ):
            self._begun.append(self._open(self._pieces[number], ShardCursor()))
        while self._begun and len(self._active) < self._at_once:
            self._active.append((self._next, self._begun.popleft()))
            self._next += 1
        if not self._active:
            return None
        stream = self._active[0][1]
        block = await stream.next_block()
        self._places += len(block.samples)
        if block.cursor is None:
            await stream.close()
            self._active.popleft()
        else:
            self._active.rotate(-1)
        return stream, block

    async def close(self) -> None:
        streams = [stream for _, stream in self._active] + list(self._begun)
        await finish_despite_cancel(asyncio.gather(*(stream.close() for stream in streams)))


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
    for number, (shard, sample) in enumerate(rows):
        spans = {}
        for extension, pieces in sample.contents.items():
            start = end
            for piece in pieces:
                view[end : end + len(piece)] = piece
                end += len(piece)
            spans[extension] = start, end - start
        for column, selector in enumerate(columns):
            for extension in selector:
                if extension in spans:
                    samples.offset[number, column], samples.size[number, column] = spans[extension]
                    break
            else:
                if selectors:
                    samples.detail[number] = lacking(sample.extensions, _APART)
        if sample.fault:
            # One with no members stands in for what a damaged shard's count promised.
            kind = DataError if sample.extensions else Damage
            samples.detail[number] = Detail(fault=kind(f"{files[shard].url} {sample.fault}."))
    shards = np.array([row.shard for row in rows], np.int64)
    samples.buffer[:] = buffer
    samples.key[:] = [row.sample.key for row in rows]
    samples.url[:] = [files[row.shard].url for row in rows]
    samples.seed[:] = hashed(
        hashed(seed, shards), np.array([row.sample.row for row in rows], np.int64)
    )
    return samples
