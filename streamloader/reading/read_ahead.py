"""Fetches ahead of the batches, through a queue that is bounded in bytes and a shuffle window."""

import asyncio
import functools
from collections import deque
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, NamedTuple

from streamloader.order.delay import Delay
from streamloader.order.hashing import Ints
from streamloader.runtime.tasks import cancel
from streamloader.samples.table import Samples

from .window import Window

_MAX_CHUNKS_AHEAD = 32

Produce = Callable[["ReadAhead"], Coroutine[Any, Any, None]]
# Given a count of samples that were taken: the latest checkpoint from which all later ones can be
# fetched, and the release key that is next.
ResumePoint = Callable[[int], tuple[Any, int]]


@dataclass(frozen=True)
class Chunk:
    """Samples that were fetched together, with their places in the order of reading."""

    places: Ints
    samples: Samples
    arrived: int  # the first place after the chunk
    checkpoint: Any = None  # how its source would carry on from there


class _Pass(NamedTuple):
    delay: Delay
    next_key: int
    checkpoint: Any


class _Fetch(NamedTuple):
    chunk: asyncio.Future[Chunk]
    size: int


class _Held(NamedTuple):
    """A chunk that still has samples in the window."""

    arrived: int
    size: int
    checkpoint: Any


class _Part(NamedTuple):
    """Samples that left the window together."""

    keys: Ints
    delay: Delay
    checkpoint: Any  # before them
    released: list[_Held]


class ReadAhead:
    """The queue from a source's producer to whoever takes its samples.

    `produce` runs as a task of its own. For each pass it calls `begin`, and then `put`. An error
    that it raises reaches `take` after every sample that was ready before it.
    """

    def __init__(self, produce: Produce, budget: int) -> None:
        self._budget = budget
        self._used = 0
        self._queue: deque[_Pass | _Fetch | None] = deque()  # None once the producer has ended
        self._moved = asyncio.Event()
        self._starved = False
        self._window: Window | None = None
        self._held: deque[_Held] = deque()
        self._checkpoint: Any = None
        self._producer = asyncio.create_task(self._produce(produce))

    async def begin(self, delay: Delay, next_key: int, checkpoint: Any = None) -> None:
        """Starts a pass, of which samples with release keys before `next_key` are dropped."""
        await self._until(lambda: len(self._queue) < _MAX_CHUNKS_AHEAD)
        self._append(_Pass(delay, next_key, checkpoint))

    async def put(self, size: int, fetch: Callable[[], Coroutine[Any, Any, Chunk]]) -> None:
        """Starts `fetch` once there is room for its `size` bytes."""
        await self.room_for(size)
        self.start(size, fetch)

    async def room_for(self, size: int) -> int:
        """Waits until `size` bytes are free, or nothing can go on without. Gives those in use."""
        await self._until(
            lambda: (
                (self._used + size <= self._budget and len(self._queue) < _MAX_CHUNKS_AHEAD)
                or (self._starved and not self._queue)
            )
        )
        return self._used

    def start(self, size: int, fetch: Callable[[], Coroutine[Any, Any, Chunk]]) -> None:
        self._used += size
        self._append(_Fetch(asyncio.create_task(fetch()), size))

    @property
    def fill(self) -> float:
        """The share of the chunks under way that have arrived."""
        arrived = [item.chunk.done() for item in self._queue if isinstance(item, _Fetch)]
        return sum(arrived) / max(len(arrived), 1)

    def ready(self, most: int) -> int:
        """How many samples, up to `most`, `take` can give with no wait and no error."""
        window = self._window
        while window is not None and window.ready < most and self._queue:
            item = self._queue[0]
            if not isinstance(item, _Fetch):
                if item is not None or _succeeded(self._producer):
                    window.end()
                break
            if not _succeeded(item.chunk):
                break
            self._admit(item)
        return 0 if window is None else min(window.ready, most)

    async def take(self, count: int) -> tuple[list[Samples], ResumePoint]:
        """The next `count` samples, in parts; fewer only at the end."""
        taken, parts = [], []
        while count and await self._has(count):
            window = self._window
            assert window is not None
            keys, samples = window.pop(count)
            parts.append(_Part(keys, window.delay, self._checkpoint, self._release(window.oldest)))
            taken.append(samples)
            count -= len(keys)
        return taken, functools.partial(_resume_point, parts)

    async def close(self) -> None:
        await cancel([self._producer])
        await cancel(item.chunk for item in self._queue if isinstance(item, _Fetch))
        self._queue.clear()
        self._window = None

    async def _has(self, wanted: int) -> bool:
        """Waits until `wanted` samples are ready, or all that the pass has left."""
        while self._window is None or self._window.ready < wanted:
            if not self._queue:
                self._starved = True
                self._moved.set()
                await self._until(lambda: bool(self._queue))
                self._starved = False
            item = self._queue[0]
            if isinstance(item, _Fetch):
                await item.chunk
                self._admit(item)
                continue
            if item is None:
                await self._producer  # raises what it raised
            if self._window is not None:
                self._window.end()
                if self._window.ready:
                    break
            if item is None:
                return False
            self._release(None)
            self._window, self._checkpoint = Window(item.delay, item.next_key), item.checkpoint
            self._queue.popleft()
            self._moved.set()
        return True

    def _admit(self, fetch: _Fetch) -> None:
        """Moves the chunk at the head of the queue into the window."""
        assert self._window is not None
        chunk = fetch.chunk.result()
        self._window.add(chunk.places, chunk.samples, chunk.arrived)
        self._held.append(_Held(chunk.arrived, fetch.size, chunk.checkpoint))
        self._release(self._window.oldest)
        self._queue.popleft()
        self._moved.set()

    async def _produce(self, produce: Produce) -> None:
        try:
            await produce(self)
        finally:
            self._append(None)

    def _release(self, oldest: int | None) -> list[_Held]:
        """Frees the budget of the chunks before the place `oldest`, or of all, and gives them."""
        released = []
        while self._held and (oldest is None or self._held[0].arrived <= oldest):
            released.append(held := self._held.popleft())
            self._used -= held.size
            self._checkpoint = held.checkpoint
            self._moved.set()
        return released

    def _append(self, item: _Pass | _Fetch | None) -> None:
        self._queue.append(item)
        self._moved.set()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._moved.clear()
            await self._moved.wait()


def _succeeded(task: asyncio.Future[Any]) -> bool:
    return task.done() and not task.cancelled() and task.exception() is None


def _resume_point(parts: list[_Part], count: int) -> tuple[Any, int]:
    for part in parts:
        if count <= len(part.keys):
            break
        count -= len(part.keys)
    next_key = int(part.keys[count - 1]) + 1
    oldest = part.delay.oldest(next_key)
    passed = [held.checkpoint for held in part.released if held.arrived <= oldest]
    return [part.checkpoint, *passed][-1], next_key
