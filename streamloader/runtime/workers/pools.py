"""Runs a user's function on many inputs at once, on threads or tasks, and keeps their order."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Protocol

from streamloader.runtime.errors import CLOSED
from streamloader.runtime.tasks import gather_or_cancel, map_limited
from streamloader.runtime.threads import Threads

from .calls import Call, Raised, attempt, contained

if TYPE_CHECKING:
    from streamloader.runtime.loop_thread import LoopThread

MAX_CALLS_PER_JOB = 16


class Workers(Protocol):
    """A pool that runs one function."""

    def map(self, calls: Sequence[Call]) -> list[Any]:
        """Each call's result, or a `Raised`. It blocks, and several threads may call it at once."""

    async def gather(self, calls: Sequence[Call]) -> list[Any]:
        """`map`, on the loader's loop. Cancelling it abandons the jobs that have not begun."""

    def close(self) -> None:
        """Abandons the calls that have not begun, and waits for the rest."""


class Threaded:
    """Workers that are threads."""

    _most_mapped = 256  # calls in a lone worker's job, since handing one over costs several

    def __init__(self, fn: Callable[..., Any], count: int) -> None:
        self._fn, self._count = fn, count
        self._threads = Threads(count, "streamloader-map")
        self._closed = False

    def map(self, calls: Sequence[Call]) -> list[Any]:
        jobs = self._submit(calls, self._most_mapped if self._count == 1 else MAX_CALLS_PER_JOB)
        return [result for job in jobs for result in job.result()]

    async def gather(self, calls: Sequence[Call]) -> list[Any]:
        jobs = await gather_or_cancel(
            map(asyncio.wrap_future, self._submit(calls, MAX_CALLS_PER_JOB))
        )
        return [result for job in jobs for result in job]

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(cancel_futures=True)

    def _submit(self, calls: Sequence[Call], most: int) -> list[Future[list[Any]]]:
        """In jobs that are short enough for the workers to end together."""
        step = min(len(calls) // (4 * self._count) + 1, most)
        starts = range(0, len(calls), step)
        return [self._threads.submit(self._run, calls[at : at + step]) for at in starts]

    def _run(self, calls: Sequence[Call]) -> list[Any]:
        results = []
        for call in calls:
            if self._closed:
                raise RuntimeError(CLOSED)
            results.append(attempt(self._fn, call))
        return results


class Tasks:
    """Workers that are tasks on the loader's loop, whose own end cancels them."""

    def __init__(self, fn: Callable[..., Any], count: int, thread: "LoopThread") -> None:
        self._fn, self._count, self._thread = fn, count, thread
        self._slots = asyncio.Semaphore(count)

    def map(self, calls: Sequence[Call]) -> list[Any]:
        return self._thread.call(lambda: self.gather(calls)).result()

    async def gather(self, calls: Sequence[Call]) -> list[Any]:
        return await map_limited(self._run, calls, self._count)

    def close(self) -> None:
        pass

    async def _run(self, call: Call) -> Any:
        async with self._slots:
            try:
                return await self._fn(call[0], **call[1])
            except BaseException as error:
                return Raised(contained(error))
