"""Locks and waits for the trainer's thread, where Ctrl-C may strike between any two steps."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


def holding(lock: Any, work: Callable[..., T], *arguments: Any) -> T:
    """Calls `work` under `lock`, which no interrupt can leave held.

    From Python 3.14, `with lock` can be interrupted just after it has taken the lock. The step of
    a `for` cannot.
    """
    for _ in iter(lock.acquire, False):
        break
    try:
        return work(*arguments)
    finally:
        lock.release()


class SignalSafeFuture(Future[T]):
    """A future that cannot be cancelled, and whose waiter holds no lock that its worker needs."""

    def __init__(self) -> None:
        super().__init__()
        self._pending = pending = threading.Lock()
        pending.acquire()
        self.add_done_callback(lambda _: pending.release())
        self.set_running_or_notify_cancel()

    def result(self, timeout: float | None = None) -> T:
        if timeout is None:
            holding(self._pending, int)
        return super().result(timeout)
