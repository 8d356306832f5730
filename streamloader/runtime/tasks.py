"""Runs several things at once, and leaves none of them behind."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import Executor
from typing import Any, TypeVar, cast

T = TypeVar("T")
R = TypeVar("R")


async def finish_despite_cancel(awaitable: Awaitable[R]) -> R:
    """Awaits a clean-up. If the caller is cancelled meanwhile, that is raised only afterwards."""
    future, cancelled = asyncio.ensure_future(awaitable), False
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError:
            cancelled = True
    if cancelled:
        if not future.cancelled():
            future.exception()  # or asyncio would log it
        raise asyncio.CancelledError
    return future.result()


async def cancel(futures: Iterable["asyncio.Future[Any]"]) -> None:
    """Cancels tasks, waits for their end, and discards their results and errors."""
    futures = list(futures)
    for future in futures:
        future.cancel()
    outcomes = asyncio.gather(*futures, return_exceptions=True)
    try:
        await finish_despite_cancel(outcomes)
    finally:
        # Tracebacks would keep the tasks' buffers and maps, in cycles, until the next collection.
        for error in outcomes.result():
            while isinstance(error, BaseException):
                error.__traceback__, error = None, error.__context__


async def gather_or_cancel(awaitables: Iterable[Awaitable[R]]) -> list[R]:
    """The results of all of them. The first error cancels the rest, and is raised as itself."""
    pending = list(awaitables)
    if len(pending) == 1:
        return [await pending[0]]
    futures = [asyncio.ensure_future(awaitable) for awaitable in pending]
    try:
        return await asyncio.gather(*futures)
    except BaseException:
        await cancel(futures)
        raise


async def map_limited(
    function: Callable[[T], Awaitable[R]], items: Sequence[T], at_once: int
) -> list[R]:
    """Maps `function` over `items`, a limited number at a time."""
    results: dict[int, R] = {}
    queue = enumerate(items)

    async def work() -> None:
        for place, item in queue:
            results[place] = await function(item)

    await gather_or_cancel(work() for _ in range(min(at_once, len(items))))
    return [results[place] for place in range(len(items))]


async def on_thread(
    function: Callable[..., R],
    *arguments: Any,
    threads: Executor | None = None,
    abandon: bool = False,
) -> R:
    """Calls `function` on one of `threads`, or of the loop's own.

    A cancelled call that has not begun never does. One that has is waited for, since it may be
    using memory that the caller is about to free, unless `abandon` says that it may never end.
    """
    loop, is_wanted = asyncio.get_running_loop(), True
    if abandon:
        return await loop.run_in_executor(threads, function, *arguments)
    future = loop.run_in_executor(threads, lambda: function(*arguments) if is_wanted else None)
    try:
        return cast(R, await asyncio.shield(future))
    except asyncio.CancelledError:
        is_wanted = False
        await finish_despite_cancel(asyncio.gather(future, return_exceptions=True))
        raise


def call_soon(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    """Schedules `callback` from any thread. A loop that has closed has nobody left to tell."""
    with contextlib.suppress(RuntimeError):
        loop.call_soon_threadsafe(callback)
