"""Shards with no index: each rank reads its own from front to back, through the shuffle window."""

import asyncio
import functools
import hashlib
import itertools
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamloader.order.delay import Delay
from streamloader.order.hashing import Ints, key
from streamloader.order.streamed import Piece, Pieces
from streamloader.reading.memory import FetchBuffers, MemoryNeed, capacity
from streamloader.reading.read_ahead import Chunk, FeedStream, ReadAhead
from streamloader.runtime import arguments
from streamloader.runtime.errors import DataError
from streamloader.samples.table import Samples
from streamloader.sources.damage import ShardDamage, require_enough
from streamloader.sources.source import STREAMED, Context, Incomparable
from streamloader.storage.files import File

from .interleave import Interleave, Row, StreamCheckpoint, packed
from .shard_bytes import TURN_BYTES
from .shard_stream import RETURNED, Place, ShardStream

log = logging.getLogger("streamloader")

# How many shards a shuffle reads at once. The order rests on these.
LANES, SEQUENTIAL_LANES = 64, 8

_READS_AHEAD = 32  # between them
_BEGUN_EARLY = 2
_USUAL_COMPRESSION = 3
_AT_ONCE = "shards read at once"
_MAX_CHUNK_ROWS = 2**14
_FEWEST_TO_JUDGE = 10  # shards; fewer say too little of those that other ranks read


@dataclass(frozen=True)
class Position:
    mark: StreamCheckpoint  # at or before the oldest sample that is still to be delivered
    next_turn: int = 0

    @property
    def cycle(self) -> int:
        return self.mark.cycle


@dataclass(frozen=True)
class _Probe:
    """What the first samples of the data say of the rest."""

    rows: list[Row]
    size: int  # that they take up in the archive
    sequential: bool  # compressed, or not to be read at an offset


async def open_streamed(
    files: Sequence[File], counts: Ints | None, context: Context, how: str
) -> "StreamedSource":
    if counts is not None and not counts.any():
        raise DataError(f"The counts of {files[0].url} and the other shards are all 0.")
    probe = await _first_samples(files, 0, 1, context.settings.on_error == "skip")
    if probe is None:
        raise DataError(f"No shard holds a sample that can be read, {files[0].url} included.")
    return StreamedSource(files, counts, probe, context, how)


class StreamedSource:
    mode, portable = STREAMED, False
    why_no_length = (
        "the shards are streamed and their sample counts are not known. Pass batches_per_epoch= "
        "to the Loader, or counts= to sl.shards, or store an index: streamloader index URL"
    )

    def __init__(
        self, files: Sequence[File], counts: Ints | None, probe: _Probe, context: Context, how: str
    ) -> None:
        self.files, self.how, self._counts, self._context = files, how, counts, context
        settings, seats = context.settings, context.ranks.world_size
        self.length = None if counts is None else int(counts.sum())
        self.extensions: Sequence[str] = sorted(
            {name for row in probe.rows for name in row.sample.extensions}
        )
        self.window = context.window(len(probe.rows), probe.size)
        self._selectors = settings.selectors
        self._wanted = {name for selector in self._selectors or () for name in selector}
        self._lanes = 1 if not settings.shuffle else SEQUENTIAL_LANES if probe.sequential else LANES
        sizes, at_once = [max(file.size, 0) for file in files], {_AT_ONCE: self._lanes}
        self.identity = _identity(sizes, counts, probe) | at_once
        self._unsized_identity = _identity([0] * len(files), counts, probe) | at_once
        self._warned = self._told_returned = False
        self._remains: dict[int, ShardDamage] = {}  # by shard

        sample_size = probe.size / len(probe.rows)
        mine = float("inf")  # bytes in this rank's pass
        if self.length is not None:
            mine = self.length * sample_size / seats
        elif min(file.size for file in files) >= 0:
            mine = (
                sum(f.size for f in files) * (_USUAL_COMPRESSION if probe.sequential else 1) / seats
            )
        self._rows_per_shard = min(mine * seats / len(files), 2**30) / sample_size
        lanes = min(self._lanes, -(-len(files) // seats))
        reads = _READS_AHEAD if settings.memory is None else settings.memory // (8 * TURN_BYTES)
        self._depth = max(min(reads, _READS_AHEAD) // (lanes + _BEGUN_EARLY), 1)
        self.demand = MemoryNeed(
            int(min((self.window - 1) * sample_size, mine)),
            int(min(settings.rows * context.fraction * sample_size, mine)),
            context.fraction,
            int(min((lanes + _BEGUN_EARLY) * (self._depth + 1) * TURN_BYTES, mine)),
        )

    def identity_beside(self, saved: Mapping[str, Any]) -> Mapping[str, Any]:
        """Commands give no sizes, so a state from them is held against all that it does know."""
        if saved["bytes"] and not self.identity["bytes"]:
            raise Incomparable(
                "was read from files, whose sizes are part of the state, and a command gives no "
                "size to check. Resume from the files, or a copy of them"
            )
        identity = self.identity if saved["bytes"] else self._unsized_identity
        lanes = {saved[_AT_ONCE], self._lanes}
        if lanes != {LANES, SEQUENTIAL_LANES} or saved["content"] != identity["content"]:
            return identity
        if len(self.files) > SEQUENTIAL_LANES:
            raise Incomparable(
                f"was shuffled from {saved[_AT_ONCE]} shards at once, and now is from "
                f"{self._lanes}, which is another order: {SEQUENTIAL_LANES} are for commands and "
                "compressed shards. Read the shards as before (a local one with pipe:cat), or "
                "begin an epoch with set_epoch"
            )
        return identity | {_AT_ONCE: saved[_AT_ONCE]}

    def start(self, cycle: int) -> Position:
        return Position(StreamCheckpoint(cycle))

    def skip(self, position: Position, rows: int) -> Position:
        return position

    def jump(self, epoch: int, rows: int) -> Position:
        """Only reading would tell exactly, so this goes past all the shards that would be open."""
        if not epoch:
            return self.start(0)
        log.warning(
            "Streamed shards cannot tell where epoch %d begins, so some samples may come again and "
            "others be passed over. For an exact resume, use load_state_dict or index the shards.",
            epoch,
        )
        mine = max(len(self.files) // self._context.ranks.world_size, 1)
        lanes = min(self._lanes, mine)
        groups = max(math.ceil(rows / max(self._rows_per_shard * lanes, 1)), epoch)
        cycle, group = divmod(groups, -(-mine // lanes))
        piece = group * lanes
        return Position(StreamCheckpoint(cycle, 0, piece))

    def stream(self, position: Position, endless: bool, supply: FetchBuffers) -> "_Stream":
        skips: list[Exception] = []

        async def produce(feed: ReadAhead) -> None:
            at = position
            while True:
                await self._produce(at, feed, supply, skips)
                if not endless:
                    return
                at = self.start(at.cycle + 1)

        return _Stream(self, position, ReadAhead(produce, supply.budget), supply, skips)

    async def spares(self, seed: int, count: int, supply: FetchBuffers) -> Samples | None:
        probe = await _first_samples(self.files, seed % len(self.files), count, skip=True)
        return await self._pack(probe.rows[:count], seed, supply) if probe else None

    def dump(self, position: Position) -> dict[str, Any]:
        mark = position.mark
        return {
            "cycle": mark.cycle,
            "places": mark.places,
            "next_piece": mark.next_piece,
            "lanes": [[piece, *place] for piece, place in mark.lanes],
            "next_turn": position.next_turn,
        }

    def parse(self, saved: dict[str, Any]) -> Position:
        cycle, places, next_piece, next_turn = (
            arguments.integer(name, saved[name], 0)
            for name in ("cycle", "places", "next_piece", "next_turn")
        )
        last = len(self._pieces(cycle)) - 1
        lanes = tuple(
            (
                arguments.integer("piece", piece, 0, last),
                Place(*(arguments.integer("place", n, 0) for n in place)),
            )
            for piece, *place in saved["lanes"]
        )
        return Position(StreamCheckpoint(cycle, places, next_piece, lanes), next_turn)

    async def close(self) -> None:
        pass

    def _pieces(self, cycle: int) -> Pieces:
        context = self._context
        seed = context.seed if context.settings.shuffle else None
        return Pieces(
            len(self.files), self._counts, seed, cycle, context.ranks.world_size, context.ranks.rank
        )

    def _open_piece(self, piece: Piece, place: Place) -> ShardStream:
        wants = self._wanted.__contains__ if self._selectors else _anything
        skip = self._context.settings.on_error == "skip"
        return ShardStream(self.files[piece.shard], piece, place, wants, skip, self._depth)

    async def _produce(
        self, at: Position, feed: ReadAhead, supply: FetchBuffers, skips: list[Exception]
    ) -> None:
        context, mark = self._context, at.mark
        delay = Delay(key(context.seed, at.cycle, "delay", context.ranks.rank), self.window)
        await feed.begin(delay, at.next_turn, mark)
        seed, size, arrived = key(context.seed, at.cycle, "augment"), 0, mark.places
        rows: list[Row] = []
        # The rest of a pass may be all damage where the whole is not.
        is_whole_pass = mark == StreamCheckpoint(at.cycle)

        async def chunk(rows: list[Row], arrived: int, mark: StreamCheckpoint) -> Chunk:
            places = np.arange(arrived - len(rows), arrived)
            return Chunk(places, await self._pack(rows, seed, supply), arrived, mark)

        async def flush() -> None:
            nonlocal rows, size
            if rows:
                await feed.put(capacity(size), functools.partial(chunk, rows, arrived, mark))
            rows, size = [], 0

        lanes = Interleave(
            self._pieces(at.cycle), mark, self._lanes, _BEGUN_EARLY, self._open_piece
        )
        try:
            while taken := await lanes.turn():
                stream, turn = taken
                skips += turn.damage
                for sample in turn.samples:
                    if size + sample.size > supply.buffer_size or len(rows) == _MAX_CHUNK_ROWS:
                        await flush()
                    rows.append(Row(stream.piece.shard, sample))
                    size, arrived = size + sample.size, arrived + 1
                mark = lanes.mark
                if turn.remains and is_whole_pass:
                    self._remains[stream.piece.shard] = turn.remains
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
            if len(self._remains) >= min(len(self.files), _FEWEST_TO_JUDGE):
                require_enough(list(self._remains.values()))
        except Exception:
            await flush()
            raise
        finally:
            await lanes.close()

    async def _pack(self, rows: list[Row], seed: int, supply: FetchBuffers) -> Samples:
        buffer = supply.pool.lease(sum(row.sample.size for row in rows))
        return await asyncio.to_thread(packed, rows, buffer, self.files, self._selectors, seed)


class _Stream(FeedStream):
    def __init__(
        self,
        source: StreamedSource,
        position: Position,
        feed: ReadAhead,
        supply: FetchBuffers,
        skips: list[Exception],
    ) -> None:
        super().__init__(feed, skips)
        self._source, self._start, self._supply = source, position, supply

    @property
    def position(self) -> Position:
        next_turn = self.feed.next_turn
        return self._start if next_turn is None else Position(self.feed.mark, next_turn)

    async def filler(self) -> Samples:
        """The data's first: a resumed rank could not find its own last without reading it all."""
        samples = await self._source.spares(0, 1, self._supply)
        assert samples is not None
        return samples

    async def finish(self) -> None:
        """A shard that holds more than its count says shows it only at its end."""
        while await self.feed.take(_MAX_CHUNK_ROWS):
            pass


def _anything(extension: str) -> bool:
    return True


async def _first_samples(
    files: Sequence[File], start: int, count: int, skip: bool
) -> _Probe | None:
    """At least `count` good samples, if there are so many, of the first shard that has any."""
    for shard in itertools.chain(range(start, len(files)), range(start)):
        stream = ShardStream(files[shard], Piece(shard), Place(), _anything, skip, 1)
        rows: list[Row] = []
        try:
            while True:
                turn = await stream.turn()
                rows += [Row(shard, sample) for sample in turn.samples if not sample.fault]
                if turn.place is None or len(rows) >= count:
                    break
            size = stream.position if turn.place is None else turn.place.start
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
