"""Threads that write ranges into their destinations, one connection each.

A destination's pages may be new, and the first touch of a page costs more than filling it. Spread
over these threads, that holds up neither the event loop nor other ranges.
"""

import asyncio
from collections.abc import Callable

from streamloader.runtime.tasks import finish_despite_cancel, on_thread
from streamloader.runtime.threads import Threads

THREAD_NAME = "streamloader-range"


class ConnectionThreads:
    """Gives each running job a thread of its own. It belongs to one event loop.

    Each thread is a pool of one, as threads that share a queue wake in single file, each with the
    GIL.
    """

    def __init__(self) -> None:
        self._idle: list[Threads] = []

    async def run(self, work: Callable[[], None], interrupt: Callable[[], object]) -> None:
        """Runs `work`. If cancelled, it calls `interrupt`, and returns only once `work` has."""
        thread = self._idle.pop() if self._idle else Threads(1, THREAD_NAME)
        loop = asyncio.get_running_loop()
        ended: asyncio.Future[None] = loop.create_future()
        # There may be a job for each range, and `on_thread` would add a quarter to a range's calls.
        thread.submit(_work_then_wake, work, loop, ended)
        try:
            await ended
        except asyncio.CancelledError:
            interrupt()
            # The thread comes to this only after `work`.
            await finish_despite_cancel(on_thread(lambda: None, threads=thread))
            raise
        finally:
            self._idle.append(thread)

    def close(self) -> None:
        """Ends the threads, once no job is left."""
        for thread in self._idle:
            thread.shutdown(wait=False)
        while self._idle:
            self._idle.pop().shutdown()


def _work_then_wake(
    work: Callable[[], None], loop: asyncio.AbstractEventLoop, ended: asyncio.Future[None]
) -> None:
    try:
        work()
    except Exception as error:
        loop.call_soon_threadsafe(_wake, ended, error)
    else:
        loop.call_soon_threadsafe(_wake, ended, None)


def _wake(ended: asyncio.Future[None], error: Exception | None) -> None:
    if ended.cancelled():
        return
    if error:
        ended.set_exception(error)
    else:
        ended.set_result(None)
