"""Runs a user's function on many inputs at once, and keeps their order."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from ..stages import is_async
from ..storage.tasks import each
from ..threads import Threads
from .loop_thread import CLOSED, LoopThread

Call = tuple[Any, dict[str, Any]]  # the one argument, and any keywords

_MAX_CALLS_PER_JOB = 16


class Workers(Protocol):
    def map(self, calls: Sequence[Call]) -> list[Any]:
        """Blocks. A call that raises gives a `Raised`. Several threads may call this at once."""

    def close(self) -> None:
        """Abandons the calls that have not begun, and waits for the rest."""


class Raised:
    def __init__(self, error: Exception) -> None:
        self.error = error


def make_workers(
    fn: Callable[..., Any], count: int, processes: bool, thread: LoopThread
) -> Workers:
    """Starts nothing until the first `map`."""
    return _Tasks(fn, count, thread) if is_async(fn) else _Threaded(fn, count)


def jobs(calls: Sequence[Call], workers: int) -> list[Sequence[Call]]:
    """Runs of calls, short enough for the workers to end together."""
    step = min(len(calls) // (4 * workers) + 1, _MAX_CALLS_PER_JOB)
    return [calls[at : at + step] for at in range(0, len(calls), step)]


def attempt(fn: Callable[..., Any], call: Call) -> Any:
    try:
        return fn(call[0], **call[1])
    except Exception as error:
        return Raised(error)


class _Threaded:
    def __init__(self, fn: Callable[..., Any], count: int) -> None:
        self._fn, self._count = fn, count
        self._threads = Threads(count, "streamloader-map")
        self._closed = False

    def map(self, calls: Sequence[Call]) -> list[Any]:
        futures = [self._threads.submit(self._run, job) for job in jobs(calls, self._count)]
        return [result for future in futures for result in future.result()]

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(cancel_futures=True)

    def _run(self, calls: Sequence[Call]) -> list[Any]:
        results = []
        for call in calls:
            if self._closed:
                raise RuntimeError(CLOSED)
            results.append(attempt(self._fn, call))
        return results


class _Tasks:
    """On the loader's loop, whose own end cancels them."""

    def __init__(self, fn: Callable[..., Any], count: int, thread: LoopThread) -> None:
        self._fn, self._count, self._thread = fn, count, thread
        self._slots = asyncio.Semaphore(count)

    def map(self, calls: Sequence[Call]) -> list[Any]:
        return self._thread.call(lambda: each(self._run, calls, self._count)).result()

    def close(self) -> None:
        pass

    async def _run(self, call: Call) -> Any:
        async with self._slots:
            try:
                return await self._fn(call[0], **call[1])
            except Exception as error:
                return Raised(error)
