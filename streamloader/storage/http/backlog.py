"""Counts the ranges that are asked for and not yet done, so that further ones can be put off.

A range that only waits for a connection still holds a buffer, and some objects. With
hundreds waiting, those live long enough to keep the garbage collector busy.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator


class Backlog:
    def __init__(self) -> None:
        self._count = 0
        self._queue = asyncio.Lock()
        self._shrunk = asyncio.Event()

    async def below(self, limit: Callable[[], int]) -> None:
        """The next in line is looked at only once the caller has had time to add its ranges."""
        async with self._queue:
            while self._count >= limit():
                self._shrunk.clear()
                await self._shrunk.wait()

    @contextlib.contextmanager
    def counting(self, count: int) -> Iterator[Callable[[], None]]:
        """Gives a function to call as each range is done. Any others end with the block."""

        def done(some: int = 1) -> None:
            nonlocal count
            count -= some
            self._count -= some
            self._shrunk.set()

        self._count += count
        try:
            yield done
        finally:
            done(count)
