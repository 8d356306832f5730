"""Reads one pass of a sync or async iterable, and keeps one rank's samples."""

import asyncio
import inspect
import itertools
from collections.abc import AsyncIterable, AsyncIterator, Callable
from concurrent.futures import Executor
from typing import Any

from streamloader.runtime.tasks import finish_despite_cancel, on_thread
from streamloader.runtime.workers.calls import Raised, attempt, contained

from .calls import Results
from .encoding import encoded
from .user_code import UserCode

_ITEMS_BETWEEN_YIELDS = 256  # of an async iterable that never waits, before other tasks get to run


class Reader:
    """One pass of an iterable.

    A sync one is opened, read and closed on `thread` alone, as databases ask.
    """

    def __init__(self, code: UserCode, thread: Executor, arrays: frozenset[str]) -> None:
        self._code, self._thread, self._arrays = code, thread, arrays
        self._iterator: Any = None
        self._closing = self._has_claimed = False
        self.prepare: Callable[[], None] = lambda: None  # runs on `thread`, before it is opened
        self.seen = 0  # items so far, of all ranks
        self.error: Exception | None = None  # which ended the pass

    async def read(self, numbers: range) -> Results:
        """The items with these numbers; fewer at the end. Those between them are dropped."""
        results: Results = []
        if self.error is not None:
            return results
        try:
            if self._iterator is None:
                self._claim()
                await self._on_thread(self._open)
            if isinstance(self._iterator, AsyncIterator):
                await self._read_async(numbers, results)
            elif self.error is None:
                await self._on_thread(lambda: self._read(numbers, results))
        except BaseException as error:
            self.error = contained(error)
        return results

    async def restart(self) -> None:
        await self._close_iterator()
        self._iterator, self.seen, self.error = None, 0, None

    async def close(self) -> None:
        self._closing = True
        await self._close_iterator()

    async def _close_iterator(self) -> None:
        if inspect.isasyncgen(self._iterator):
            await finish_despite_cancel(self._iterator.aclose())
        elif inspect.isgenerator(self._iterator):
            # Not waited for, since the thread may be in a read that never ends.
            self._thread.submit(self._iterator.close)

    def _claim(self) -> None:
        is_needed = self._code.is_one_shot and not self._has_claimed
        if is_needed and not self._code.claim.acquire(blocking=False):
            raise RuntimeError(
                "An iterator can be read only once, and this one has been. Pass the generator "
                "function itself, or an iterable that begins again."
            )
        self._has_claimed = True

    def _open(self) -> None:
        self.prepare()
        fn = self._code.fn
        items = fn() if self._code.is_generator_function else fn
        self._iterator = aiter(items) if isinstance(items, AsyncIterable) else iter(items)

    def _read(self, numbers: range, results: Results) -> None:
        for item in itertools.islice(self._iterator, numbers[-1] + 1 - self.seen):
            self._keep(item, numbers, results)
            if self._closing:
                return

    async def _read_async(self, numbers: range, results: Results) -> None:
        while self.seen <= numbers[-1]:
            try:
                item = await anext(self._iterator)
            except StopAsyncIteration:
                return
            self._keep(item, numbers, results)
            if self.seen % _ITEMS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)

    def _keep(self, item: object, numbers: range, results: Results) -> None:
        if self.seen in numbers:
            results.append(attempt(encoded, (item, {"arrays": self._arrays})))
        self.seen += 1

    async def _on_thread(self, function: Callable[[], None]) -> None:
        """Runs the user's code, which may never return, and keeps any error that it raises."""
        result = await on_thread(
            attempt, lambda _: function(), (None, {}), threads=self._thread, abandon=True
        )
        if isinstance(result, Raised):
            self.error = result.error
