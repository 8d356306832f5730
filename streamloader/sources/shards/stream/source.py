"""Shards with no index: each rank reads its own from front to back, through the shuffle window."""

from collections.abc import Mapping, Sequence
from typing import Any

from streamloader.formats.archives.tar_stream import Holding
from streamloader.order.hashing import Ints
from streamloader.order.streamed import Piece
from streamloader.reading.buffers import FetchBuffers
from streamloader.reading.memory import MemoryNeed
from streamloader.reading.read_ahead import ReadAhead
from streamloader.reading.scratch import Scratch
from streamloader.reading.spill import Spill
from streamloader.runtime import machine
from streamloader.runtime.errors import DataError
from streamloader.samples.table import Samples
from streamloader.sources.read_ahead_stream import ReadAheadStream, parsed
from streamloader.sources.source import STREAMED, Context, Description, Incomparable, Parse, Taken
from streamloader.storage.files import File
from streamloader.storage.local.store import LocalFile

from . import evidence, shard_bytes
from .cursor import Position, StreamedCursor
from .probe import Probe, first_samples, identity
from .producer import BEGUN_EARLY, Producer
from .reader import MAX_CHUNK_ROWS, ShardFormat, ShardReader
from .shard_bytes import Depth
from .shard_cursor import ShardCursor

# How many shards a shuffle reads at once. The order rests on these.
OPEN_SHARDS, OPEN_SEQUENTIAL_SHARDS = 64, 8

# Blocks that are worth reading ahead: in each shard, by its kind, and in all of them.
_SEQUENTIAL_AHEAD, _LOCAL_AHEAD, _REMOTE_AHEAD, _MOST_AHEAD = 4, 12, 64, 448
_USUAL_COMPRESSION = 3
_AT_ONCE = "shards read at once"
_EDGES = "edges"
_SCRATCH_FILE_BYTES = 2**28


def forgo_maps(files: Sequence[File]) -> None:
    """Has local shards read. A stream copies every byte, so a map would only swell the process."""
    for file in files:
        if isinstance(file, LocalFile):
            file.forgo_map("it is streamed")


async def open_streamed(
    files: Sequence[File],
    kind: ShardFormat[Any, Any],
    counts: Ints | None,
    context: Context,
    how: str,
) -> "StreamedSource":
    """The source that streams described shards. `how` says why they are not indexed."""
    if counts is not None and not counts.any():
        raise DataError(f"The counts of {files[0].url} and the other {kind.noun}s are all 0.")
    forgo_maps(files)
    holding, skip = _holding(context, 1), context.skips_damage
    probe = await first_samples(files, 0, 1, lambda shard: kind.probe_reader(shard, skip, holding))
    if probe is None:
        raise DataError(f"No {kind.noun} holds a sample that can be read, {files[0].url} included.")
    edges = await evidence.edges(files)
    return StreamedSource(files, kind, counts, probe, edges, context, how)


class StreamedSource:
    """The source of shards that are read from front to back."""

    def __init__(
        self,
        files: Sequence[File],
        kind: ShardFormat[Any, Any],
        counts: Ints | None,
        probe: Probe,
        edges: str | None,
        context: Context,
        how: str,
    ) -> None:
        self._files, self._kind, self._context = files, kind, context
        world_size = context.ranks.world_size
        length = None if counts is None else int(counts.sum())
        extensions = kind.begin(probe.parts, probe.sequential)
        most = OPEN_SEQUENTIAL_SHARDS if probe.sequential else OPEN_SHARDS
        self._at_once = most if context.shuffle else 1
        sizes, shuffled = [max(file.size, 0) for file in files], {_AT_ONCE: self._at_once}
        self._identity = identity(sizes, counts, probe) | shuffled | {_EDGES: edges}
        self._unsized_identity = identity([0] * len(files), counts, probe) | shuffled

        sample_size = probe.size / probe.count
        mine = float("inf")  # bytes in this rank's pass
        if length is not None:
            mine = length * sample_size / world_size
        elif min(file.size for file in files) >= 0:
            mine = sum(sizes) * (_USUAL_COMPRESSION if probe.sequential else 1) / world_size
        self.cursor = StreamedCursor(len(files), counts, context)
        open_shards = min(self._at_once, -(-len(files) // world_size))
        self._begun = open_shards + BEGUN_EARLY
        ahead = _REMOTE_AHEAD if files[0].remote else _LOCAL_AHEAD
        ahead = self._begun * (_SEQUENTIAL_AHEAD if probe.sequential else ahead)
        ahead = min(ahead, int(_MOST_AHEAD * context.fraction))
        self._holding = _holding(context, open_shards)
        window = context.window(probe.count, probe.size)
        self._producer = Producer(files, kind, context, window, self._at_once, self._open_piece)
        self.description = Description(
            mode=STREAMED,
            how=how,
            identity=self._identity,
            need=MemoryNeed(
                context.fraction,
                sample_size,
                whole=mine,
                window=window,
                fixed=int(min(self._begun * 2 * shard_bytes.BLOCK_BYTES, mine)),
                open_reads=ahead * shard_bytes.BLOCK_BYTES,
            ),
            files=files,
            extensions=extensions,
            length=length,
            why_no_length=(
                f"the {kind.noun}s are streamed and their sample counts are not known. Pass "
                f"batches_per_epoch= to the Loader, or {kind.how_to_count}"
            ),
        )

    def identity_beside(self, saved: Mapping[str, Any]) -> Mapping[str, Any]:
        """Its identity, less the sizes if `saved` is from commands, which give none."""
        if saved["bytes"] and not self._identity["bytes"]:
            raise Incomparable(
                "was read from files, whose sizes are part of the state, and a command gives no "
                "size to check. Resume from the files, or a copy of them"
            )
        now = dict(self._identity if saved["bytes"] else self._unsized_identity)
        if not (saved.get(_EDGES) and now.get(_EDGES)):
            now.pop(_EDGES, None)
        both = {saved[_AT_ONCE], self._at_once}
        if both != {OPEN_SHARDS, OPEN_SEQUENTIAL_SHARDS} or saved["content"] != now["content"]:
            return now
        if len(self._files) > OPEN_SEQUENTIAL_SHARDS:
            raise Incomparable(
                f"was shuffled from {saved[_AT_ONCE]} shards at once, and now is from "
                f"{self._at_once}, which is another order: {OPEN_SEQUENTIAL_SHARDS} are for "
                "commands and compressed shards. Read the shards as before (a local one with "
                "pipe:cat), or begin an epoch with set_epoch"
            )
        return now | {_AT_ONCE: saved[_AT_ONCE]}

    def stream(self, position: Position, endless: bool, buffers: FetchBuffers) -> "_Stream":
        skips: list[Exception] = []
        spill = Spill(buffers, self._context.memory, self._context.memory_fraction)

        async def produce(ahead: ReadAhead) -> None:
            at = position
            while True:
                await self._producer.produce(
                    at, self.cursor.pieces(at.cycle), ahead, buffers, spill, skips
                )
                if not endless:
                    return
                at = self.cursor.start(at.cycle + 1)

        return _Stream(
            self, ReadAhead(produce, buffers.budget), buffers, spill, skips, self._kind.parse
        )

    async def spares(self, seed: int, count: int, buffers: FetchBuffers) -> Samples | None:
        def open_shard(shard: int) -> ShardReader[Any]:
            return self._kind.reader(Piece(shard), ShardCursor(), True, Depth(), self._holding)

        probe = await first_samples(self._files, seed % len(self._files), count, open_shard)
        if probe is None:
            return None
        samples = await self._producer.pack(probe.first(count), seed, buffers)
        return (await parsed(self._kind.parse, [samples]))[0]

    async def close(self) -> None:
        pass

    def _open_piece(
        self, buffers: FetchBuffers, piece: Piece, cursor: ShardCursor
    ) -> ShardReader[Any]:
        blocks = max(buffers.open_reads // (self._begun * shard_bytes.BLOCK_BYTES), 1)
        depth, skip = Depth(blocks, buffers.pool), self._context.skips_damage
        return self._kind.reader(piece, cursor, skip, depth, self._holding)


class _Stream(ReadAheadStream):
    def __init__(
        self,
        source: StreamedSource,
        ahead: ReadAhead,
        buffers: FetchBuffers,
        spill: Spill,
        skips: list[Exception],
        parse: Parse | None,
    ) -> None:
        super().__init__(ahead, skips, spill, parse)
        self._source, self._buffers = source, buffers

    async def take(self, count: int) -> Taken:
        return await self._take(count, evidence.Mark.position)

    async def filler(self) -> Samples:
        """The data's first sample: a resumed rank would have to read all to find its own last."""
        samples = await self._source.spares(0, 1, self._buffers)
        assert samples is not None
        return samples

    async def finish(self) -> None:
        """Reads to the end, where a shard shows that it holds more than its count says."""
        while (await self._ahead.take(MAX_CHUNK_ROWS))[0]:
            pass


def _holding(context: Context, open_shards: int) -> Holding:
    """The open shards' unfinished samples share an eighth of the memory."""
    memory = (context.memory or machine.memory()) * context.fraction
    most = max(int(memory) // (8 * (open_shards + BEGUN_EARLY)), shard_bytes.BLOCK_BYTES)
    return Holding(most, Scratch("raise memory", _SCRATCH_FILE_BYTES).put)
