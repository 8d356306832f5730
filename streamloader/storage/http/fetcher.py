"""Fetches groups of ranges. Only a range that needs aiohttp gets a task of its own."""

import asyncio
from collections.abc import Callable, Sequence

import numpy as np

from streamloader.runtime.tasks import cancel
from streamloader.storage.files import MemoryMap
from streamloader.storage.retry import RetryableError

from .client import HttpClient
from .concurrency import Backlog
from .in_order import InOrderReader
from .links import LinkPools
from .obstore import is_usable
from .ranges import FirstAttempt, HttpRange, RangedFile
from .scheduler import RangeScheduler

PART_BYTES = 4 * 2**20  # a longer read goes over several connections


class RangeFetcher:
    """The `GroupReader` of all files behind HTTP. It owns `client`, and belongs to its loop."""

    def __init__(self, client: HttpClient) -> None:
        self.client = client
        self.links = LinkPools(client)
        self._scheduler = RangeScheduler(client.limiter, client.settings.timeout)
        self._backlog = Backlog()
        self.in_order = InOrderReader(client.limiter.most)

    @property
    def gives_blocks(self) -> bool:
        return is_usable(self.client)

    async def read(
        self, reads: Sequence[tuple[RangedFile, int, memoryview]], in_place: bool
    ) -> list[MemoryMap | None]:
        """Fills every destination, or raises. Either way, nothing writes to them afterwards."""
        await self._fetch([part for read in reads for part in _parts(*read)])
        return [None] * len(reads)

    async def read_blocks(self, spans: Sequence[tuple[RangedFile, int, int]]) -> list[memoryview]:
        blocks: list[HttpRange | memoryview] = []
        ranges = []
        for file, offset, size in spans:
            if size <= PART_BYTES:
                file.check_range(offset, size)
                ranges.append(HttpRange(file, offset, size, None))
                blocks.append(ranges[-1])
            else:
                blocks.append(room := np.empty(size, np.uint8).data)
                ranges += _parts(file, offset, room)
        await self._fetch(ranges)
        return [block.content if isinstance(block, HttpRange) else block for block in blocks]

    async def wait_for_room(self) -> None:
        await self._backlog.below(self._backlog_limit)

    async def stop(self) -> None:
        """Ends all attempts, so that obstore's pools can be closed."""
        await self._scheduler.close()

    async def close(self) -> None:
        """Closes the connections, after `stop`."""
        self.links.close()
        self.in_order.close()
        await self.client.close()

    async def _fetch(self, ranges: list[HttpRange]) -> None:
        with self._backlog.counting(len(ranges)) as one_done:
            group, may_choose = _Group(one_done), True
            try:
                for wanted in ranges:
                    await group.down_to(self._backlog_limit())
                    await wanted.route.server.ready()
                    group.unfilled += 1
                    target = None
                    try:
                        if may_choose:
                            target = await wanted.file.chooser(wanted.route, wanted.size)
                    except RetryableError:  # aiohttp meets it again, and waits it out
                        may_choose = False
                    if target is None:
                        group.follow_up(wanted, None)
                    else:
                        self._scheduler.add(wanted, target, group)
                await group.down_to(0)
            finally:
                await group.close(self._scheduler)

    def _backlog_limit(self) -> int:
        """The most ranges to have asked for. obstore's attempts wait cheaply."""
        return self.client.limiter.limit * (6 if self._scheduler.is_running else 2)


def _parts(file: RangedFile, offset: int, destination: memoryview) -> list[HttpRange]:
    """Cuts a read into the parts that each get a request."""
    file.check_range(offset, len(destination))
    rooms = {at: destination[at : at + PART_BYTES] for at in range(0, len(destination), PART_BYTES)}
    return [HttpRange(file, offset + at, len(room), room) for at, room in rooms.items()]


class _Group:
    """The ranges of one call to `read`, and the tasks of those that went to aiohttp."""

    def __init__(self, one_done: Callable[[], None]) -> None:
        self._one_done = one_done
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
