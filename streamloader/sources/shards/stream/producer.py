"""Turns a rank's streamed blocks into chunks for the shuffle window, within its share of memory."""

import functools
import logging
from collections.abc import Callable, Sequence

import numpy as np

from streamloader.order.delay import Delay
from streamloader.order.hashing import key
from streamloader.order.streamed import Piece, Pieces
from streamloader.reading.buffers import FetchBuffers, capacity
from streamloader.reading.read_ahead import Chunk, ReadAhead
from streamloader.reading.spill import Spill
from streamloader.runtime.errors import DataError
from streamloader.runtime.tasks import on_thread
from streamloader.samples.projection import FEWER_COLUMNS
from streamloader.samples.table import Samples
from streamloader.sources.damage import ShardDamage, require_enough
from streamloader.sources.source import Context
from streamloader.storage.files import File

from .cursor import Position
from .evidence import Mark, Trail, confirm_finished
from .interleave import Interleave, StreamCheckpoint
from .packing import Row, packed
from .shard_cursor import OtherShard, ShardCursor
from .shard_stream import RETURNED, ShardStream

log = logging.getLogger("streamloader")

BEGUN_EARLY = 2  # shards
MAX_CHUNK_ROWS = 2**14
MAX_EXTENSIONS = 1024  # without fields, each of which is a column

_MAX_CHUNK_BLOCKS = 256  # so that small members of large samples do not wait for long


class Producer:
    """Produces the passes of one streamed source, and remembers what it has said of them."""

    def __init__(
        self,
        files: Sequence[File],
        context: Context,
        window: int,
        at_once: int,
        open_piece: Callable[[Piece, ShardCursor], ShardStream],
    ) -> None:
        self._files, self._context, self._window = files, context, window
        self._at_once, self._open_piece = at_once, open_piece
        self._selectors = context.projection.selectors
        self._extensions: set[str] = set()
        self._told_ignored = self._told_returned = False
        self._outcomes: dict[int, ShardDamage] = {}  # by shard

    async def produce(
        self,
        at: Position,
        pieces: Pieces,
        ahead: ReadAhead,
        buffers: FetchBuffers,
        spill: Spill,
        skips: list[Exception],
    ) -> None:
        """One pass, from `at` on."""
        context, checkpoint, trail = self._context, at.checkpoint, Trail(at, self._window)
        delay = Delay(key(context.seed, at.cycle, "delay", context.ranks.rank), self._window)
        await ahead.begin(delay, at.next_key, trail.mark)
        seed, size, blocks = key(context.seed, at.cycle, "augment"), 0, 0
        rows: list[Row] = []
        # The rest of a pass may be all damage where the whole is not.
        is_whole_pass = checkpoint == StreamCheckpoint(at.cycle)

        async def chunk(rows: list[Row], arrived: int, mark: Mark, spills: bool) -> Chunk:
            samples = await self.pack(rows, seed, buffers)
            if spills:
                samples = await spill.put(samples)
            return Chunk(np.arange(arrived - len(rows), arrived), samples, arrived, mark)

        async def flush() -> None:
            nonlocal rows, size, blocks
            full, room, rows, size, blocks = rows, capacity(size), [], 0, 0
            if full:
                used = await ahead.room_for(room)
                spills = self._window > 1 and spill.takes(room, used)
                make = functools.partial(chunk, full, trail.arrived, trail.cut(checkpoint), spills)
                ahead.start(0 if spills else room, make)

        interleave = Interleave(pieces, checkpoint, self._at_once, BEGUN_EARLY, self._open_piece)
        try:
            await confirm_finished(self._files, pieces, checkpoint.finished)
            await interleave.confirm()
            while taken := await interleave.next_block():
                stream, block = taken
                skips += block.damage
                if self._selectors is None:
                    self._add_columns(stream.file, [e for s in block.samples for e in s.contents])
                for sample in block:
                    if size + sample.size > buffers.buffer_size or len(rows) == MAX_CHUNK_ROWS:
                        await flush()
                    trail.add(sample)
                    rows.append(Row(stream.piece.shard, sample))
                    size += sample.size
                checkpoint, blocks = interleave.checkpoint(trail.outline), blocks + 1
                if blocks >= _MAX_CHUNK_BLOCKS:
                    await flush()
                if block.outcome and is_whole_pass:
                    self._outcomes[stream.piece.shard] = block.outcome
                self._tell(stream)
            trail.finish()
            await flush()
            require_enough(self._outcomes.values(), len(self._files))
        except OtherShard:
            raise
        except Exception:
            await flush()
            raise
        finally:
            await interleave.close()

    async def pack(self, rows: list[Row], seed: int, buffers: FetchBuffers) -> Samples:
        buffer = buffers.pool.lease(sum(row.sample.size for row in rows))
        return await on_thread(packed, rows, buffer, self._files, self._selectors, seed)

    def _add_columns(self, file: File, extensions: list[str]) -> None:
        if len(self._extensions.union(extensions)) > MAX_EXTENSIONS:
            raise DataError(
                f"{file.url} and its fellows have over {MAX_EXTENSIONS:,} extensions, such as "
                f"{extensions[-1]!r}, which is too many columns. A name is cut at its first dot, "
                f"so keys must have none. {FEWER_COLUMNS}"
            )
        self._extensions.update(extensions)

    def _tell(self, stream: ShardStream) -> None:
        if stream.returned and not self._told_returned:
            self._told_returned = True
            log.warning(RETURNED, stream.file.url, stream.returned)
        if stream.ignored and not self._told_ignored:
            self._told_ignored = True
            log.warning(
                "%s has members that belong to no sample: %s.", stream.file.url, stream.ignored
            )
