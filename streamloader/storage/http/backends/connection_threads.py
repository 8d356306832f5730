"""Threads that write ranges into their destinations, one connection each.

A destination's pages may be new, and the first touch of a page costs more than filling it. Spread
over these threads, that holds up neither the event loop nor other ranges.
"""

import asyncio
import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass

from streamloader.runtime.tasks import finish_despite_cancel


@dataclass
class _Job:
    work: Callable[[], None] | None  # until it has ended
    waiter: asyncio.Future[None]
    error: Exception | None = None

    def end(self) -> None:
        self.work = None
        if not self.waiter.done():
            self.waiter.set_result(None)


class _Thread:
    """Each has its own queue. Threads that share one wake in single file, each with the GIL."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self.jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        # A daemon, since a loader that is left open is closed only after other threads have ended.
        self.thread = threading.Thread(target=self._serve, name="streamloader-range", daemon=True)
        self.thread.start()

    def _serve(self) -> None:
        while job := self.jobs.get():
            try:
                assert job.work is not None
                job.work()
            except Exception as error:
                job.error = error
            self._loop.call_soon_threadsafe(job.end)
            del job  # an idle thread must not keep a buffer alive


class ConnectionThreads:
    """It belongs to the event loop that made it, and has a thread for each job."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._idle: list[_Thread] = []

    async def run(self, work: Callable[[], None], interrupt: Callable[[], object]) -> None:
        """If cancelled, it calls `interrupt`, and still returns only once `work` has."""
        thread = self._idle.pop() if self._idle else _Thread(self._loop)
        thread.jobs.put(job := _Job(work, self._loop.create_future()))
        try:
            await job.waiter
            if job.error:
                raise job.error
        except asyncio.CancelledError:
            interrupt()
            if job.work:
                job.waiter = self._loop.create_future()
                await finish_despite_cancel(job.waiter)
            raise
        finally:
            self._idle.append(thread)
            job.error = None  # its traceback holds this frame

    def close(self) -> None:
        """Once no job is left."""
        for thread in self._idle:
            thread.jobs.put(None)
        while self._idle:
            self._idle.pop().thread.join()
