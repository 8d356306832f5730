"""Runs a user's function on many inputs at once, and keeps their order."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Protocol

from streamloader.runtime.errors import DataError
from streamloader.runtime.loop_thread import CLOSED, LoopThread
from streamloader.runtime.tasks import gather_or_cancel, map_limited
from streamloader.runtime.threads import Threads
from streamloader.samples.table import Samples
from streamloader.stages.kinds import is_async

Call = tuple[Any, dict[str, Any]]  # the one argument, and any keywords

MAX_CALLS_PER_JOB = 16


class Workers(Protocol):
    def map(self, calls: Sequence[Call]) -> list[Any]:
        """Blocks. A call that raises gives a `Raised`. Several threads may call this at once."""

    async def gather(self, calls: Sequence[Call]) -> list[Any]:
        """`map`, on the loader's loop. Cancelling it abandons the jobs that have not begun."""

    def close(self) -> None:
        """Abandons the calls that have not begun, and waits for the rest."""


class Raised:
    def __init__(self, error: Exception) -> None:
        self.error = error


def make_workers(
    fn: Callable[..., Any], count: int, processes: bool, thread: LoopThread
) -> Workers:
    """Starts nothing until the first call."""
    if processes:
        from .processes import Processes

        return Processes(fn, count)
    return _Tasks(fn, count, thread) if is_async(fn) else Threaded(fn, count)


def attempt(fn: Callable[..., Any], call: Call) -> Any:
    try:
        return fn(call[0], **call[1])
    except BaseException as error:
        return Raised(contained(error))


def contained(error: BaseException) -> Exception:
    """SystemExit or a stray CancelledError would end the loader's loop, and tell nobody.

    The cancellation of the calling task itself is raised again.
    """
    if isinstance(error, Exception):
        return error
    if isinstance(error, asyncio.CancelledError | GeneratorExit) and _is_being_cancelled():
        raise error
    wrapper = RuntimeError(f"The function raised {error!r}.")
    wrapper.__cause__ = error
    return wrapper


def reported(error: Exception, who: str, where: str = "") -> Exception:
    """The error of the user's function `who`, as the trainer's loop is to raise it."""
    if isinstance(error, StopIteration | StopAsyncIteration):
        # Raised as it is, it would end that loop in silence.
        cause, error = error, RuntimeError(f"{who} raised {type(error).__name__}.")
        error.__cause__ = cause
    error.add_note(f"In {who}, {where}." if where else f"In {who}.")
    return error


def sample_fault(error: Exception, who: str, samples: Samples, row: int) -> Exception:
    """`reported`, for one sample. A `DataError` names it in its text, as a skip has no notes."""
    if not isinstance(error, DataError):
        return reported(error, who, f"on {samples.name(row)}")
    named = samples.error(row, str(error))
    named.__cause__ = error
    return named


def _is_being_cancelled() -> bool:
    try:
        task = asyncio.current_task()
    except RuntimeError:
        return False
    return task is None or task.cancelling() > 0


class Threaded:
    def __init__(self, fn: Callable[..., Any], count: int) -> None:
        self._fn, self._count = fn, count
        self._threads = Threads(count, "streamloader-map")
        self._closed = False

    def map(self, calls: Sequence[Call]) -> list[Any]:
        return [result for future in self._submit(calls) for result in future.result()]

    async def gather(self, calls: Sequence[Call]) -> list[Any]:
        jobs = await gather_or_cancel(map(asyncio.wrap_future, self._submit(calls)))
        return [result for job in jobs for result in job]

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(cancel_futures=True)

    def _submit(self, calls: Sequence[Call]) -> list[Future[list[Any]]]:
        """In jobs that are short enough for the workers to end together."""
        step = min(len(calls) // (4 * self._count) + 1, MAX_CALLS_PER_JOB)
        starts = range(0, len(calls), step)
        return [self._threads.submit(self._run, calls[at : at + step]) for at in starts]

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
