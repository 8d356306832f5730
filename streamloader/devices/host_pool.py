"""The threads that decode on the CPU, for any field and beside any device."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from streamloader.order.hashing import Ints
from streamloader.runtime.threads import Threads

T = TypeVar("T")

_MAX_ROWS_PER_JOB = 16


class HostPool:
    """Shares the rows of a column among `threads`, for work that lets go of the GIL."""

    def __init__(self, threads: int) -> None:
        self._count = threads
        self._threads = Threads(threads, "streamloader-host")

    def spread(self, work: Callable[[Ints], T], rows: Ints) -> list[Future[T]]:
        """Starts `work` on runs of `rows`, short enough for the threads to end together."""
        step = min(len(rows) // (2 * self._count) + 1, _MAX_ROWS_PER_JOB)
        return [
            self._threads.submit(work, rows[at : at + step]) for at in range(0, len(rows), step)
        ]

    def close(self) -> None:
        """Drops queued work, and waits for the rest."""
        self._threads.shutdown(cancel_futures=True)
