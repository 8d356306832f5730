"""Reads any dataset whose samples can be found by number."""

import asyncio
import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from .. import arguments
from ..order.hashing import Ints
from ..order.indexed import Hand, Order, Position, share
from ..pipeline import fetch
from ..pipeline.feed import Chunk, Feed
from ..pipeline.memory import Demand, Supply, capacity
from ..samples import Samples
from ..storage.files import File
from .source import INDEXED, Context

_BUFFERS_PER_SPAN = 8
_MAX_SPAN = 2**14


class Catalog(Protocol):
    """Where each sample of a dataset lies."""

    files: Sequence[File]
    length: int
    size: int
    extensions: Sequence[str]
    identity: dict[str, Any]

    async def locate(self, numbers: Ints) -> fetch.Located: ...


class IndexedSource:
    mode = INDEXED

    def __init__(self, catalog: Catalog, context: Context, how: str) -> None:
        self._catalog, self._stores = catalog, context.stores
        self._rank, self._seats = context.ranks.rank, context.ranks.world_size
        self.files, self.extensions, self.how = catalog.files, catalog.extensions, how
        self.length: int | None = catalog.length
        self.identity = catalog.identity
        self.window = context.window(catalog.length, catalog.size)
        self._order = Order(
            catalog.length, catalog.size, context.shuffle, context.seed, self.window
        )
        self._gap = fetch.REMOTE_GAP if any(f.remote for f in self.files) else fetch.LOCAL_GAP
        self._sample_size = catalog.size / catalog.length
        mine = share(catalog.length, self._seats, 0)
        self.demand = Demand(
            int((min(self.window, mine) - 1) * self._sample_size),
            int(min(context.batch_size * context.fraction, mine) * self._sample_size),
            context.fraction,
        )

    def start(self, cycle: int) -> Position:
        return Position(cycle)

    def skip(self, position: Position, rows: int) -> Position:
        return self._order.advance(position, self._seats, rows * self._seats)

    def jump(self, epoch: int, rows: int) -> Position:
        return self.skip(Position(), rows)

    def stream(self, position: Position, endless: bool, supply: Supply) -> "_Stream":
        async def produce(feed: Feed) -> None:
            at = position
            while (
                hand := self._order.hand(at, self._seats, self._rank)
            ).cycle == position.cycle or endless:
                await self._produce(hand, feed, supply)
                at = self.skip(at, hand.left)

        return _Stream(self, position, Feed(produce, supply.budget))

    async def filler(self, cycle: int, supply: Supply) -> Samples:
        """The rank's last sample of the pass, or another rank's if it has none."""
        length, rank, seats = self._order.samples, self._rank, self._seats
        card = rank + (share(length, seats, rank) - 1) * seats if rank < length else rank % length
        hand = self._order.hand(Position(cycle, ((seats, card),)), seats, 0)
        numbers = hand.deliveries(1)
        (reads,) = await self._plan(hand, numbers, supply)
        return await fetch.fetch(reads, self.files, self._stores, supply)

    def dump(self, position: Position) -> dict[str, Any]:
        return {"cycle": position.cycle, "deals": [list(deal) for deal in position.deals]}

    def parse(self, saved: dict[str, Any]) -> Position:
        deals = tuple(
            (arguments.integer("seats", seats, 1), arguments.integer("cards", cards, 1))
            for seats, cards in saved["deals"]
        )
        arguments.integer("cards", sum(cards for _, cards in deals), 0, self._order.samples - 1)
        return Position(arguments.integer("cycle", saved["cycle"], 0), deals)

    async def _produce(self, hand: Hand, feed: Feed, supply: Supply) -> None:
        async def chunk(reads: fetch.Reads, places: Ints) -> Chunk:
            samples = await fetch.fetch(reads, self.files, self._stores, supply)
            return Chunk(places, samples, int(places[-1]) + 1)

        await feed.begin(hand.delay, hand.next_turn)
        span = min(int(_BUFFERS_PER_SPAN * supply.buffer_size / self._sample_size) + 1, _MAX_SPAN)
        span = max(span, 256)
        for start in range(hand.first_place, hand.count, span):
            places, numbers = hand.reads(start, start + span)
            for reads in await self._plan(hand, numbers, supply) if len(places) else ():
                await feed.put(
                    capacity(reads.size), functools.partial(chunk, reads, places[reads.rows])
                )
            await asyncio.sleep(0)

    async def _plan(self, hand: Hand, numbers: Ints, supply: Supply) -> list[fetch.Reads]:
        located = await self._catalog.locate(np.asarray(numbers))
        located = replace(located, samples=replace(located.samples, seed=hand.seeds(numbers)))
        return list(fetch.plan(located, numbers, hand.block, self._gap, supply.buffer_size))


class _Stream:
    def __init__(self, source: IndexedSource, position: Position, feed: Feed) -> None:
        self._source, self._feed = source, feed
        self.position = position

    async def take(self, count: int) -> list[Samples]:
        parts = await self._feed.take(count)
        self.position = self._source.skip(self.position, count)
        return parts

    async def has_more(self) -> bool:
        return await self._feed.has_more()

    async def finish(self) -> None:
        pass

    async def close(self) -> None:
        await self._feed.close()
