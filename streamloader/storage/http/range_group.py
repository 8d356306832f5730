"""Ranges that are asked for together. Only one that needs aiohttp gets a task of its own."""

import asyncio
from collections.abc import Callable, Sequence

from streamloader.runtime.tasks import cancel
from streamloader.storage.retry import RetryableError

from .client import HttpClient
from .http_range import FirstTry, HttpRange
from .scheduler import RangeAttempt, RangeScheduler


async def fetch(client: HttpClient, ranges: Sequence[HttpRange]) -> None:
    """Fills them all, or raises. Either way, nothing writes to them afterwards."""
    with client.backlog.counting(len(ranges)) as one_done:
        group, has_backends = _Group(one_done), True
        try:
            for wanted in ranges:
                await group.down_to(client.backlog_limit)
                await wanted.file.route.server.ready()
                group.unfilled += 1
                try:
                    target = await wanted.file.chooser(wanted.file) if has_backends else None
                except RetryableError:  # aiohttp meets it again, and waits it out
                    target, has_backends = None, False
                if target is None:
                    group.follow_up(wanted, None)
                else:
                    client.scheduler.add(wanted, target, group)
            await group.down_to(0)
        finally:
            await group.close(client.scheduler)


class _Group:
    def __init__(self, one_done: Callable[[], None]) -> None:
        self._one_done = one_done
        self.out: set[RangeAttempt] = set()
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

    def follow_up(self, wanted: HttpRange, first_try: FirstTry | None) -> None:
        if not self._is_over:
            self._tasks.add(task := asyncio.create_task(wanted.fetch(first_try)))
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
