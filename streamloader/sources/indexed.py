"""Reads any dataset whose samples can be found by number."""

import asyncio
import functools
import math
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import numpy as np

from streamloader.order.hashing import Ints
from streamloader.order.indexed import Order, Position, RankOrder, share
from streamloader.reading import fetch
from streamloader.reading.in_maps import InMaps
from streamloader.reading.memory import FetchBuffers, MemoryNeed
from streamloader.reading.read_ahead import Chunk, FeedStream, ReadAhead
from streamloader.runtime import arguments
from streamloader.runtime.tasks import cancel, on_thread
from streamloader.samples.table import Samples
from streamloader.storage.files import File

from .source import INDEXED, Context

T = TypeVar("T")

_BUFFERS_PER_SPAN = 16
_FIRST_SPAN = 512
_MAX_SPAN = 2**14

# A chunk that is yet to be fetched: its bytes, and what fetches it.
_Coming = tuple[int, Callable[[], Coroutine[Any, Any, Chunk]]]


class Catalog(Protocol):
    """Where each sample of a dataset lies."""

    files: Sequence[File]
    length: int
    size: int
    extensions: Sequence[str]
    identity: dict[str, Any]

    async def locate(self, numbers: Ints) -> fetch.Located: ...


class IndexedSource:
    mode, portable, why_no_length = INDEXED, True, ""

    def __init__(
        self,
        catalog: Catalog,
        context: Context,
        how: str,
        damage: Sequence[Exception] = (),
        *,
        scattered: bool = False,
        unpack: Callable[[Samples], Samples] | None = None,
    ) -> None:
        """
        Args:
            damage: Counted as skipped whenever a stream begins.
            scattered: Whether each sample takes a read of its own in any order. A uniform shuffle
                then costs no more than one by blocks, and needs no window.
            unpack: Finds the members within fetched samples, on a thread.
        """
        self._unpack, self._rows = unpack, context.settings.rows
        self._catalog, self._stores, self._damage = catalog, context.stores, damage
        self._rank, self._seats = context.ranks.rank, context.ranks.world_size
        self.files, self.extensions, self.how = catalog.files, catalog.extensions, how
        self.length: int | None = catalog.length
        self.identity = catalog.identity
        self.window = 1 if scattered else context.window(catalog.length, catalog.size)
        shuffle = context.settings.shuffle
        if scattered and shuffle:
            shuffle = "full"
        self._order = Order(catalog.length, catalog.size, shuffle, context.seed, self.window)
        is_remote = not scattered and any(file.remote for file in self.files)
        self._gap = fetch.REMOTE_GAP if is_remote else fetch.LOCAL_GAP
        self._sample_size = catalog.size / catalog.length
        mine = share(catalog.length, self._seats, 0)
        self.demand = MemoryNeed(
            int((min(self.window, mine) - 1) * self._sample_size),
            int(min(context.settings.rows * context.fraction, mine) * self._sample_size),
            context.fraction,
            mapped=not scattered and all(file.decision.mapped for file in self.files),
            remote=is_remote,
        )

    def start(self, cycle: int) -> Position:
        return Position(cycle)

    def skip(self, position: Position, rows: int) -> Position:
        return self._order.advance(position, self._seats, rows * self._seats)

    def jump(self, epoch: int, rows: int) -> Position:
        return self.skip(Position(), rows)

    def stream(self, position: Position, endless: bool, supply: FetchBuffers) -> "_Stream":
        async def produce(feed: ReadAhead) -> None:
            at = position
            while (
                hand := self._order.hand(at, self._seats, self._rank)
            ).cycle == position.cycle or endless:
                try:
                    await self._produce(hand, feed, supply, is_awaited=at is position)
                except asyncio.CancelledError as error:
                    error.__traceback__ = None  # or its frames would keep maps, in a cycle
                    raise
                at = self.skip(at, hand.left)

        return _Stream(
            self, position, ReadAhead(produce, supply.budget), list(self._damage), supply
        )

    async def filler(self, cycle: int, supply: FetchBuffers) -> Samples:
        """The rank's last sample of the pass, or another rank's if it has none."""
        length, rank, seats = self._order.samples, self._rank, self._seats
        card = rank + (share(length, seats, rank) - 1) * seats if rank < length else rank % length
        hand = self._order.hand(Position(cycle, ((seats, card),)), seats, 0)
        return await self._fetch(hand, hand.deliveries(1), supply)

    async def spares(self, seed: int, count: int, supply: FetchBuffers) -> Samples:
        """Neighbours, from a random place, so that they take few reads."""
        length = self._order.samples
        numbers = (seed % length + np.arange(min(count, length))) % length
        return await self._fetch(self._order.hand(Position(), 1, 0), numbers, supply)

    async def close(self) -> None:
        pass

    def dump(self, position: Position) -> dict[str, Any]:
        return {"cycle": position.cycle, "deals": [list(deal) for deal in position.deals]}

    def parse(self, saved: dict[str, Any]) -> Position:
        deals = tuple(
            (arguments.integer("seats", seats, 1), arguments.integer("cards", cards, 1))
            for seats, cards in saved["deals"]
        )
        arguments.integer("cards", sum(cards for _, cards in deals), 0, self._order.samples - 1)
        return Position(arguments.integer("cycle", saved["cycle"], 0), deals)

    async def _produce(
        self, hand: RankOrder, feed: ReadAhead, supply: FetchBuffers, is_awaited: bool
    ) -> None:
        await feed.begin(hand.delay, hand.next_turn)
        spans = self._spans(hand, supply, is_awaited)
        coming = asyncio.ensure_future(anext(spans, None))
        try:
            while chunks := await coming:
                # Index pages may have to be fetched, so the next span is planned meanwhile.
                coming = asyncio.ensure_future(anext(spans, None))
                while chunks:
                    await feed.put(*chunks.popleft())
        finally:
            await cancel([coming])

    async def _spans(
        self, hand: RankOrder, supply: FetchBuffers, is_awaited: bool
    ) -> AsyncIterator[deque[_Coming]]:
        """Long, to share the cost of planning. But short at first, if a batch `is_awaited`."""

        async def chunk(places: Ints, content: fetch.Reads | Samples) -> Chunk:
            samples = content if isinstance(content, Samples) else await self._read(content, supply)
            return Chunk(places, samples, int(places[-1]) + 1)

        in_maps = InMaps(self.files) if self.demand.mapped and not self._unpack else None
        longest = min(int(_BUFFERS_PER_SPAN * supply.buffer_size / self._sample_size), _MAX_SPAN)
        # Of the first n places, about n * n / (2 * window) are due. So this is what the first batch
        # needs, and its shards are opened in one round of requests.
        needed = math.isqrt(2 * self._rows * hand.delay.window) + self._rows
        start, length = (
            hand.first_place,
            max(min(needed, longest) if is_awaited else longest, _FIRST_SPAN),
        )
        while start < hand.count:
            places, numbers = await self._aside(hand.reads, start, start + length)
            start, length = start + length, max(min(2 * length, longest), _FIRST_SPAN)
            if not len(places):
                continue
            located = await self._locate(hand, numbers)
            if in_maps and (samples := await on_thread(in_maps.samples, located, numbers)):
                size = int(len(samples) * self._sample_size)
                yield deque([(size, functools.partial(chunk, places, samples))])
            else:
                plans = fetch.plan(located, numbers, hand.block, self._gap, supply.buffer_size)
                planned: list[fetch.Reads] = await self._aside(list, plans)
                yield deque(
                    (supply.capacity(r.size), functools.partial(chunk, places[r.rows], r))
                    for r in planned
                )

    async def _aside(self, function: Callable[..., T], *arguments: Any) -> T:
        """Among busy threads, numpy's many waits for the GIL would hold up the loop.

        But where files are read, planning must not queue behind the reads for a thread.
        """
        if self.demand.remote or self.demand.mapped:
            return await on_thread(function, *arguments)
        return function(*arguments)

    async def _fetch(self, hand: RankOrder, numbers: Ints, supply: FetchBuffers) -> Samples:
        located = await self._locate(hand, numbers)
        plans = fetch.plan(located, numbers, hand.block, self._gap, supply.buffer_size)
        return Samples.joined([await self._read(reads, supply) for reads in plans])

    async def _read(self, reads: fetch.Reads, supply: FetchBuffers) -> Samples:
        samples = await fetch.fetch(reads, self.files, self._stores, supply)
        return await on_thread(self._unpack, samples) if self._unpack else samples

    async def _locate(self, hand: RankOrder, numbers: Ints) -> fetch.Located:
        located = await self._catalog.locate(np.asarray(numbers))
        return replace(located, samples=replace(located.samples, seed=hand.seeds(numbers)))


class _Stream(FeedStream):
    def __init__(
        self,
        source: IndexedSource,
        position: Position,
        feed: ReadAhead,
        skips: list[Exception],
        supply: FetchBuffers,
    ) -> None:
        super().__init__(feed, skips)
        self._source, self._supply, self._cycle = source, supply, position.cycle
        self.position = position
        self._last: Samples | None = None

    async def take(self, count: int) -> list[Samples]:
        parts = await self.feed.take(count)
        self.position = self._source.skip(self.position, count)
        self._last = parts[-1] if parts else self._last
        return parts

    async def filler(self) -> Samples:
        """The rank's last sample, which is read again only if the stream began after it."""
        return (
            self._last[-1:] if self._last else await self._source.filler(self._cycle, self._supply)
        )
