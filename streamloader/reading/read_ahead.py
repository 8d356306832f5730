"""Joins a source's fetching to the making of batches, through a queue bounded in bytes."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from streamloader.order.delay import Delay
from streamloader.order.hashing import Ints
from streamloader.runtime.tasks import cancel
from streamloader.samples.table import Samples

from .window import Window

_MAX_CHUNKS_AHEAD = 32


@dataclass(frozen=True)
class Chunk:
    """Samples that were fetched together, with their places in the order of reading."""

    places: Ints
    samples: Samples
    arrived: int  # the first place after the chunk
    mark: Any = None  # how its source would carry on from there


@dataclass(frozen=True)
class _Pass:
    delay: Delay
    next_turn: int
    mark: Any


class ReadAhead:
    """`produce` runs as a task of its own. For each pass it calls `begin`, and then `put`.

    An error that it raises reaches `take` after every sample that was ready before it.
    """

    def __init__(
        self, produce: Callable[["ReadAhead"], Coroutine[Any, Any, None]], budget: int
    ) -> None:
        self._budget = budget
        self._used = 0
        self._queue: deque[_Pass | tuple[asyncio.Future[Chunk], int] | None] = deque()
        self._moved = asyncio.Event()
        self._starved = False
        self._window: Window | None = None
        self._held: deque[tuple[int, int, Any]] = deque()  # arrived, bytes and mark of each chunk
        self.mark: Any = None  # the latest from which all undelivered samples can be fetched
        self._producer = asyncio.create_task(self._produce(produce))

    async def begin(self, delay: Delay, next_turn: int, mark: Any = None) -> None:
        await self._until(lambda: len(self._queue) < _MAX_CHUNKS_AHEAD)
        self._append(_Pass(delay, next_turn, mark))

    async def put(self, size: int, fetch: Callable[[], Coroutine[Any, Any, Chunk]]) -> None:
        """Starts `fetch` once `size` bytes are free, or once nothing can go on without it."""
        await self._until(
            lambda: (
                (self._used + size <= self._budget and len(self._queue) < _MAX_CHUNKS_AHEAD)
                or (self._starved and not self._queue)
            )
        )
        self._used += size
        self._append((asyncio.create_task(fetch()), size))

    @property
    def next_turn(self) -> int | None:
        return self._window.next_turn if self._window else None

    @property
    def fill(self) -> float:
        """The share of the chunks under way that have arrived."""
        fetches = [item[0] for item in self._queue if isinstance(item, tuple)]
        return sum(fetch.done() for fetch in fetches) / max(len(fetches), 1)

    async def take(self, count: int) -> list[Samples]:
        """The next `count` samples, in parts; fewer only at the end."""
        parts = []
        while count and await self._has(count):
            assert self._window is not None
            parts.append(self._window.pop(count))
            count -= len(parts[-1])
            self._release(self._window.oldest)
        return parts

    async def _has(self, wanted: int) -> bool:
        """Waits until `wanted` samples are ready, or all that the pass has left."""
        while self._window is None or self._window.ready < wanted:
            if not self._queue:
                self._starved = True
                self._moved.set()
                await self._until(lambda: bool(self._queue))
                self._starved = False
            item = self._queue[0]
            if isinstance(item, tuple):
                assert self._window is not None
                chunk = await item[0]
                self._window.add(chunk.places, chunk.samples, chunk.arrived)
                self._held.append((chunk.arrived, item[1], chunk.mark))
                self._release(self._window.oldest)
            else:
                if item is None:
                    await self._producer  # raises what it raised
                if self._window is not None:
                    self._window.end()
                    if self._window.ready:
                        break
                if item is None:
                    return False
                self._release(None)
                self._window, self.mark = Window(item.delay, item.next_turn), item.mark
            self._queue.popleft()
            self._moved.set()
        return True

    async def close(self) -> None:
        await cancel([self._producer])
        await cancel(item[0] for item in self._queue if isinstance(item, tuple))
        self._queue.clear()
        self._window = None

    async def _produce(self, produce: Callable[["ReadAhead"], Coroutine[Any, Any, None]]) -> None:
        try:
            await produce(self)
        finally:
            self._append(None)

    def _release(self, oldest: int | None) -> None:
        while self._held and (oldest is None or self._held[0][0] <= oldest):
            _, size, self.mark = self._held.popleft()
            self._used -= size
            self._moved.set()

    def _append(self, item: "_Pass | tuple[asyncio.Future[Chunk], int] | None") -> None:
        self._queue.append(item)
        self._moved.set()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._moved.clear()
            await self._moved.wait()


class FeedStream:
    """What the streams of all sources have in common."""

    def __init__(self, feed: ReadAhead, skips: list[Exception]) -> None:
        self.feed, self._skips = feed, skips

    @property
    def fill(self) -> float:
        return self.feed.fill

    async def take(self, count: int) -> list[Samples]:
        return await self.feed.take(count)

    def take_skips(self) -> list[Exception]:
        skips, self._skips[:] = list(self._skips), ()
        return skips

    async def finish(self) -> None:
        pass

    async def close(self) -> None:
        await self.feed.close()
