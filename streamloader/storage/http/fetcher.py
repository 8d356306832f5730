"""Fetches groups of ranges. Only a range that needs aiohttp gets a task of its own."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Protocol

from streamloader.runtime.tasks import cancel
from streamloader.storage.files import MemoryMap
from streamloader.storage.retry import RetryableError

from .backends.sockets import SocketPool
from .client import HttpClient
from .concurrency import Backlog
from .ranges import FirstAttempt, HttpRange
from .scheduler import RangeScheduler, ScheduledAttempt


class _HasRanges(Protocol):
    def ranges(self, offset: int, destination: memoryview) -> list[HttpRange]: ...


class RangeFetcher:
    """The `GroupReader` of all files behind HTTP. It owns `client`, and belongs to its loop."""

    def __init__(self, client: HttpClient) -> None:
        self.client = client
        self.sockets = SocketPool(client)
        self._scheduler = RangeScheduler(client.limiter, client.counters)
        self._backlog = Backlog()

    async def read(
        self, reads: Sequence[tuple[_HasRanges, int, memoryview]], in_place: bool
    ) -> list[MemoryMap | None]:
        """Fills every destination, or raises. Either way, nothing writes to them afterwards."""
        ranges = []
        for file, offset, destination in reads:
            ranges += file.ranges(offset, destination)
        with self._backlog.counting(len(ranges)) as one_done:
            group, has_backends = _Group(one_done), True
            try:
                for wanted in ranges:
                    await group.down_to(self._backlog_limit())
                    await wanted.route.server.ready()
                    group.unfilled += 1
                    try:
                        target = await wanted.chooser(wanted.route) if has_backends else None
                    except RetryableError:  # aiohttp meets it again, and waits it out
                        target, has_backends = None, False
                    if target is None:
                        group.follow_up(wanted, None)
                    else:
                        self._scheduler.add(wanted, target, group)
                await group.down_to(0)
            finally:
                await group.close(self._scheduler)
        return [None] * len(reads)

    async def wait_for_room(self) -> None:
        await self._backlog.below(self._backlog_limit)

    async def stop(self) -> None:
        """Ends all attempts, so that backends can be closed."""
        await self._scheduler.close()

    async def close(self) -> None:
        """Closes the connections, after `stop`."""
        self.sockets.close()
        await self.client.close()

    def _backlog_limit(self) -> int:
        """The most ranges to have asked for. Attempts wait cheaply, and outlast a busy loop."""
        return self.client.limiter.limit * (6 if self._scheduler.are_running else 2)


class _Group:
    """The ranges of one call to `read`, and the tasks of those that went to aiohttp."""

    def __init__(self, one_done: Callable[[], None]) -> None:
        self._one_done = one_done
        self.out: set[ScheduledAttempt] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self.unfilled = self._awaited = 0
        self._is_over = False
        self._failed: asyncio.Task[None] | None = None
        self._moved = asyncio.Event()

    async def down_to(self, most: int) -> None:
        """Waits until at most so many ranges are unfilled, or raises the first error."""
        self._awaited = most
        while self.unfilled > most and not self._failed:
            self._moved.clear()
            await self._moved.wait()
        if self._failed:
            self._failed.result()

    def succeeded(self) -> None:
        if not self._is_over:
            self.unfilled -= 1
            self._one_done()
            if self.unfilled <= self._awaited:
                self._moved.set()

    def follow_up(self, wanted: HttpRange, first_attempt: FirstAttempt | None) -> None:
        if not self._is_over:
            self._tasks.add(task := asyncio.create_task(wanted.fetch(first_attempt)))
            task.add_done_callback(self._ended)

    async def close(self, scheduler: RangeScheduler) -> None:
        self._is_over = True
        tasks, self._tasks, self._failed = self._tasks, set(), None  # an error's frames hold us
        if self.unfilled:
            try:
                await scheduler.withdraw(self)
            finally:
                await cancel(tasks)
                tasks.clear()

    def _ended(self, task: asyncio.Task[None]) -> None:
        if self._is_over:
            return
        if task.cancelled() or task.exception():
            self._failed = self._failed or task
            self._moved.set()
        else:
            self._tasks.remove(task)
            self.succeeded()
