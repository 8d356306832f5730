"""Shards with no index: each rank reads its own from front to back, through the shuffle window."""

import functools
import hashlib
import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamloader.order.delay import Delay
from streamloader.order.hashing import Ints, key
from streamloader.order.streamed import Piece
from streamloader.reading.buffers import FetchBuffers, capacity
from streamloader.reading.memory import MemoryNeed
from streamloader.reading.read_ahead import Chunk, ReadAhead
from streamloader.runtime.errors import DataError
from streamloader.runtime.tasks import on_thread
from streamloader.samples.table import Samples
from streamloader.sources.damage import ShardDamage, require_enough
from streamloader.sources.read_ahead_stream import ReadAheadStream
from streamloader.sources.source import STREAMED, Context, Description, Incomparable, Taken
from streamloader.storage.files import File

from .cursor import Position, StreamedCursor
from .interleave import Interleave, Row, StreamCheckpoint, packed
from .shard_bytes import BLOCK_BYTES
from .shard_stream import RETURNED, ShardCursor, ShardStream

log = logging.getLogger("streamloader")

# How many shards a shuffle reads at once. The order rests on these.
OPEN_SHARDS, OPEN_SEQUENTIAL_SHARDS = 64, 8

_READS_AHEAD = 32  # between them
_BEGUN_EARLY = 2
_USUAL_COMPRESSION = 3
_AT_ONCE = "shards read at once"
_MAX_CHUNK_ROWS = 2**14
_WHY_NO_LENGTH = (
    "the shards are streamed and their sample counts are not known. Pass batches_per_epoch= "
    "to the Loader, or counts= to sl.shards, or store an index: streamloader index URL"
)


@dataclass(frozen=True)
class _Probe:
    """What the first samples of the data say of the rest."""

    rows: list[Row]
    size: int  # that they take up in the archive
    sequential: bool  # compressed, or not to be read at an offset


async def open_streamed(
    files: Sequence[File], counts: Ints | None, context: Context, how: str
) -> "StreamedSource":
    """The source that streams described shards. `how` says why they are not indexed."""
    if counts is not None and not counts.any():
        raise DataError(f"The counts of {files[0].url} and the other shards are all 0.")
    probe = await _first_samples(files, 0, 1, context.skips_damage)
    if probe is None:
        raise DataError(f"No shard holds a sample that can be read, {files[0].url} included.")
    return StreamedSource(files, counts, probe, context, how)


class StreamedSource:
    """The source of shards that are read from front to back."""

    def __init__(
        self, files: Sequence[File], counts: Ints | None, probe: _Probe, context: Context, how: str
    ) -> None:
        self._files, self._context = files, context
        world_size = context.ranks.world_size
        length = None if counts is None else int(counts.sum())
        self._selectors = context.projection.selectors
        self._wanted = {name for selector in self._selectors or () for name in selector}
        most = OPEN_SEQUENTIAL_SHARDS if probe.sequential else OPEN_SHARDS
        self._at_once = most if context.shuffle else 1
        sizes, shuffled = [max(file.size, 0) for file in files], {_AT_ONCE: self._at_once}
        self._identity = _identity(sizes, counts, probe) | shuffled
        self._unsized_identity = _identity([0] * len(files), counts, probe) | shuffled
        self._warned = self._told_returned = False
        self._outcomes: dict[int, ShardDamage] = {}  # by shard

        sample_size = probe.size / len(probe.rows)
        mine = float("inf")  # bytes in this rank's pass
        if length is not None:
            mine = length * sample_size / world_size
        elif min(file.size for file in files) >= 0:
            mine = sum(sizes) * (_USUAL_COMPRESSION if probe.sequential else 1) / world_size
        rows_per_shard = min(mine * world_size / len(files), 2**30) / sample_size
        self.cursor = StreamedCursor(len(files), counts, context, self._at_once, rows_per_shard)
        open_shards = min(self._at_once, -(-len(files) // world_size))
        reads = _READS_AHEAD if context.memory is None else context.memory // (8 * BLOCK_BYTES)
        self._depth = max(min(reads, _READS_AHEAD) // (open_shards + _BEGUN_EARLY), 1)
        self.description = Description(
            mode=STREAMED,
            how=how,
            identity=self._identity,
            need=MemoryNeed(
                context.fraction,
                sample_size,
                whole=mine,
                window=context.window(len(probe.rows), probe.size),
                fixed=int(
                    min((open_shards + _BEGUN_EARLY) * (self._depth + 1) * BLOCK_BYTES, mine)
                ),
            ),
            files=files,
            extensions=sorted({name for row in probe.rows for name in row.sample.extensions}),
            length=length,
            why_no_length=_WHY_NO_LENGTH,
        )

    def identity_beside(self, saved: Mapping[str, Any]) -> Mapping[str, Any]:
        """Its identity, less the sizes if `saved` is from commands, which give none."""
        if saved["bytes"] and not self._identity["bytes"]:
            raise Incomparable(
                "was read from files, whose sizes are part of the state, and a command gives no "
                "size to check. Resume from the files, or a copy of them"
            )
        identity = self._identity if saved["bytes"] else self._unsized_identity
        both = {saved[_AT_ONCE], self._at_once}
        if both != {OPEN_SHARDS, OPEN_SEQUENTIAL_SHARDS} or saved["content"] != identity["content"]:
            return identity
        if len(self._files) > OPEN_SEQUENTIAL_SHARDS:
            raise Incomparable(
                f"was shuffled from {saved[_AT_ONCE]} shards at once, and now is from "
                f"{self._at_once}, which is another order: {OPEN_SEQUENTIAL_SHARDS} are for "
                "commands and compressed shards. Read the shards as before (a local one with "
                "pipe:cat), or begin an epoch with set_epoch"
            )
        return identity | {_AT_ONCE: saved[_AT_ONCE]}

    def stream(self, position: Position, endless: bool, buffers: FetchBuffers) -> "_Stream":
        skips: list[Exception] = []

        async def produce(ahead: ReadAhead) -> None:
            at = position
            while True:
                await self._produce(at, ahead, buffers, skips)
                if not endless:
                    return
                at = self.cursor.start(at.cycle + 1)

        return _Stream(self, ReadAhead(produce, buffers.budget), buffers, skips)

    async def spares(self, seed: int, count: int, buffers: FetchBuffers) -> Samples | None:
        probe = await _first_samples(self._files, seed % len(self._files), count, skip=True)
        return await self._pack(probe.rows[:count], seed, buffers) if probe else None

    async def close(self) -> None:
        pass

    def _open_piece(self, piece: Piece, cursor: ShardCursor) -> ShardStream:
        wants = self._wanted.__contains__ if self._selectors else _anything
        skip = self._context.skips_damage
        return ShardStream(self._files[piece.shard], piece, cursor, wants, skip, self._depth)

    async def _produce(
        self, at: Position, ahead: ReadAhead, buffers: FetchBuffers, skips: list[Exception]
    ) -> None:
        context, checkpoint = self._context, at.checkpoint
        delay = Delay(
            key(context.seed, at.cycle, "delay", context.ranks.rank), self.description.window
        )
        await ahead.begin(delay, at.next_key, checkpoint)
        seed, size, arrived = key(context.seed, at.cycle, "augment"), 0, checkpoint.places
        rows: list[Row] = []
        # The rest of a pass may be all damage where the whole is not.
        is_whole_pass = checkpoint == StreamCheckpoint(at.cycle)

        async def chunk(rows: list[Row], arrived: int, checkpoint: StreamCheckpoint) -> Chunk:
            places = np.arange(arrived - len(rows), arrived)
            return Chunk(places, await self._pack(rows, seed, buffers), arrived, checkpoint)

        async def flush() -> None:
            nonlocal rows, size
            if rows:
                await ahead.put(capacity(size), functools.partial(chunk, rows, arrived, checkpoint))
            rows, size = [], 0

        interleave = Interleave(
            self.cursor.pieces(at.cycle), checkpoint, self._at_once, _BEGUN_EARLY, self._open_piece
        )
        try:
            while taken := await interleave.next_block():
                stream, block = taken
                skips += block.damage
                for sample in block.samples:
                    if size + sample.size > buffers.buffer_size or len(rows) == _MAX_CHUNK_ROWS:
                        await flush()
                    rows.append(Row(stream.piece.shard, sample))
                    size, arrived = size + sample.size, arrived + 1
                checkpoint = interleave.checkpoint
                if block.outcome and is_whole_pass:
                    self._outcomes[stream.piece.shard] = block.outcome
                if stream.returned and not self._told_returned:
                    self._told_returned = True
                    log.warning(RETURNED, stream.file.url, stream.returned)
                if stream.ignored and not self._warned:
                    self._warned = True
                    log.warning(
                        "%s has members that belong to no sample: %s.",
                        stream.file.url,
                        stream.ignored,
                    )
            await flush()
            require_enough(self._outcomes.values(), len(self._files))
        except Exception:
            await flush()
            raise
        finally:
            await interleave.close()

    async def _pack(self, rows: list[Row], seed: int, buffers: FetchBuffers) -> Samples:
        buffer = buffers.pool.lease(sum(row.sample.size for row in rows))
        return await on_thread(packed, rows, buffer, self._files, self._selectors, seed)


class _Stream(ReadAheadStream):
    def __init__(
        self,
        source: StreamedSource,
        ahead: ReadAhead,
        buffers: FetchBuffers,
        skips: list[Exception],
    ) -> None:
        super().__init__(ahead, skips)
        self._source, self._buffers = source, buffers

    async def take(self, count: int) -> Taken:
        return await self._take(count, Position)

    async def filler(self) -> Samples:
        """The data's first sample: a resumed rank would have to read all to find its own last."""
        samples = await self._source.spares(0, 1, self._buffers)
        assert samples is not None
        return samples

    async def finish(self) -> None:
        """Reads to the end, where a shard shows that it holds more than its count says."""
        while (await self.take(_MAX_CHUNK_ROWS)).parts:
            pass


def _anything(extension: str) -> bool:
    return True


async def _first_samples(
    files: Sequence[File], start: int, count: int, skip: bool
) -> _Probe | None:
    """At least `count` good samples, if there are so many, of the first shard that has any."""
    for shard in itertools.chain(range(start, len(files)), range(start)):
        stream = ShardStream(files[shard], Piece(shard), ShardCursor(), _anything, skip, 1)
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
            return _Probe(rows, size, stream.compressed or not files[shard].seekable)
    return None


def _identity(sizes: list[int], counts: Ints | None, probe: _Probe) -> dict[str, Any]:
    content = hashlib.sha256(np.array(sizes, "<i8").tobytes())
    for row in probe.rows:
        content.update(row.sample.key)
        for piece in itertools.chain(*row.sample.contents.values()):
            content.update(piece)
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
