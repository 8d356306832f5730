"""Threads that write ranges into their destinations, one connection each.

A destination's pages may be new, and the first touch of a page costs more than filling it. Spread
over these threads, that holds up neither the event loop nor other ranges.
"""

import asyncio
import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass

from .tasks import to_the_end


@dataclass
class _Job:
    work: Callable[[], None] | None  # until it has ended
    waiter: asyncio.Future[None]
    error: Exception | None = None

    def end(self) -> None:
        self.work = None
        if not self.waiter.done():
            self.waiter.set_result(None)


class Crew:
    """It belongs to the event loop that made it, and grows until no job waits for another."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._busy = 0

    async def run(self, work: Callable[[], None], interrupt: Callable[[], object] = int) -> None:
        """If cancelled, it calls `interrupt`, and still returns only once `work` has."""
        if self._busy >= len(self._threads):
            self._grow()
        self._jobs.put(job := _Job(work, self._loop.create_future()))
        self._busy += 1
        try:
            await job.waiter
            if job.error:
                raise job.error
        except asyncio.CancelledError:
            interrupt()
            if job.work:
                job.waiter = self._loop.create_future()
                await to_the_end(job.waiter)
            raise
        finally:
            self._busy -= 1
            job.error = None  # its traceback holds this frame

    def close(self) -> None:
        for _ in self._threads:
            self._jobs.put(None)
        while self._threads:
            self._threads.pop().join()

    def _grow(self) -> None:
        # A daemon, since a loader that is left open is closed only after other threads have ended.
        thread = threading.Thread(target=self._serve, name="streamloader-range", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # the process may have no more, so jobs take turns
            if not self._threads:
                raise
        else:
            self._threads.append(thread)

    def _serve(self) -> None:
        while job := self._jobs.get():
            try:
                assert job.work is not None
                job.work()
            except Exception as error:
                job.error = error
            self._loop.call_soon_threadsafe(job.end)
            del job  # an idle thread must not keep a buffer alive
