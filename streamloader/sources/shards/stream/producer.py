"""Turns a rank's streamed blocks into chunks for the shuffle window, within its share of memory."""

import bisect
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamloader.order.delay import Delay
from streamloader.order.hashing import key
from streamloader.order.streamed import Piece, Pieces
from streamloader.reading.buffers import FetchBuffers, capacity
from streamloader.reading.read_ahead import Chunk, ReadAhead
from streamloader.reading.spill import Spill
from streamloader.runtime.tasks import on_thread
from streamloader.samples.table import Samples
from streamloader.sources.damage import ShardDamage, require_enough
from streamloader.sources.source import Context
from streamloader.storage.files import File

from . import shard_bytes
from .cursor import Position
from .evidence import Mark, Trail, confirm_finished
from .interleave import Interleave, StreamCheckpoint
from .reader import MAX_CHUNK_ROWS, Rows, ShardFormat, ShardReader
from .shard_cursor import OtherShard, ShardCursor

BEGUN_EARLY = 2  # shards


class Producer:
    """Produces the passes of one streamed source."""

    def __init__(
        self,
        files: Sequence[File],
        kind: ShardFormat[Any, Any],
        context: Context,
        window: int,
        at_once: int,
        open_piece: Callable[[FetchBuffers, Piece, ShardCursor], ShardReader[Any]],
    ) -> None:
        self._files, self._context, self._window = files, context, window
        self._at_once, self._open_piece = at_once, open_piece
        self._kind = kind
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
        parts: list[Rows] = []
        count = 0  # of their samples
        # The rest of a pass may be all damage where the whole is not.
        is_whole_pass = checkpoint == StreamCheckpoint(at.cycle)

        async def chunk(parts: list[Rows], arrived: int, mark: Mark, spills: bool) -> Chunk:
            samples = await self.pack(parts, seed, buffers)
            if spills:
                samples = await spill.put(samples)
            return Chunk(np.arange(arrived - len(samples), arrived), samples, arrived, mark)

        async def flush() -> None:
            nonlocal parts, count, size, blocks
            full, room, parts, count, size, blocks = parts, capacity(size), [], 0, 0, 0
            if full:
                used = await ahead.room_for(room)
                spills = self._window > 1 and spill.takes(room, used)
                make = functools.partial(chunk, full, trail.arrived, trail.cut(checkpoint), spills)
                ahead.start(0 if spills else room, make)

        async def add(rows: Rows) -> None:
            """Fills chunks up to the size of a buffer. A larger sample has one to itself."""
            nonlocal count, size
            total, length = size + rows.nbytes, count + len(rows)
            if total <= buffers.buffer_size and length <= MAX_CHUNK_ROWS:
                trail.add(rows)
                parts.append(rows)
                count, size = length, total
                return
            ends, start = np.append(0, rows.sizes.cumsum()).data, 0
            while start < len(rows):
                stop = bisect.bisect_right(ends, ends[start] + buffers.buffer_size - size) - 1
                stop = min(stop, start + MAX_CHUNK_ROWS - count)
                if stop <= start and parts:
                    await flush()
                    continue
                stop = max(stop, start + 1)
                trail.add(some := rows[start:stop])
                parts.append(some)
                count, size, start = count + stop - start, size + ends[stop] - ends[start], stop

        open_piece = functools.partial(self._open_piece, buffers)
        interleave = Interleave(pieces, checkpoint, self._at_once, BEGUN_EARLY, open_piece)
        try:
            await confirm_finished(self._files, self._kind, pieces, checkpoint.finished)
            await interleave.confirm()
            while taken := await interleave.next_block():
                stream, block = taken
                skips += block.damage
                self._kind.note(stream, block)
                for rows in block:
                    await add(rows)
                checkpoint, blocks = interleave.checkpoint(trail.outline), blocks + 1
                # Until they are packed, even small members keep their whole blocks.
                if blocks * shard_bytes.BLOCK_BYTES >= 2 * buffers.buffer_size:
                    await flush()
                if block.outcome and is_whole_pass:
                    self._outcomes[stream.piece.shard] = block.outcome
            trail.finish()
            await flush()
            require_enough(self._outcomes.values(), len(self._files), self._kind.noun)
        except OtherShard:
            raise
        except Exception:
            await flush()
            raise
        finally:
            await interleave.close()

    async def pack(self, parts: list[Rows], seed: int, buffers: FetchBuffers) -> Samples:
        buffer = buffers.pool.lease(sum([rows.nbytes for rows in parts]))
        return await on_thread(self._kind.packed, parts, buffer, seed)
