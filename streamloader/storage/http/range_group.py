"""Ranges that are asked for together. Only one that needs aiohttp gets a task of its own."""

import asyncio
from collections.abc import Callable, Sequence

from streamloader.runtime.tasks import cancel
from streamloader.storage.retry import Setback

from .client import Transport
from .http_range import FirstTry, HttpRange
from .scheduler import Errand, Errands


async def fetch(transport: Transport, ranges: Sequence[HttpRange]) -> None:
    """Fills them all, or raises. Either way, nothing writes to them afterwards."""
    with transport.backlog.counting(len(ranges)) as one_done:
        group, has_shortcuts = _Group(one_done), True
        try:
            for wanted in ranges:
                await group.down_to(transport.backlog_limit)
                await wanted.file.route.server.turn()
                group.unfilled += 1
                try:
                    lead = await wanted.file.shortcut(wanted.file) if has_shortcuts else None
                except Setback:  # aiohttp meets it again, and waits it out
                    lead, has_shortcuts = None, False
                if lead is None:
                    group.follow_up(wanted, None)
                else:
                    transport.errands.add(wanted, lead, group)
            await group.down_to(0)
        finally:
            await group.close(transport.errands)


class _Group:
    def __init__(self, one_done: Callable[[], None]) -> None:
        self._one_done = one_done
        self.out: set[Errand] = set()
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

    async def close(self, errands: Errands) -> None:
        self._is_over = True
        tasks, self._tasks, self._failed = self._tasks, set(), None  # an error's frames hold us
        if self.unfilled:
            try:
                await errands.withdraw(self)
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
